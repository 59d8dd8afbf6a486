"""Keep what this release stores as a test fixture: `python -m scripts.make_state_fixture NAME`.

Run it once for each release that changes what is stored. A file that exists is never made again.
"""

import sys

from scripts.state_fixture import accounts, installs, plain, with_models
from tests.support.released import FIXTURES

PARTS = {
    "expected.json.gz": plain.make,
    "with_models.tar.xz": with_models.make,
    "installs.json": installs.make,
    "accounts.tar.xz": accounts.make,
}


def main(name):
    folder = FIXTURES / name
    folder.mkdir(parents=True, exist_ok=True)
    for file, make in PARTS.items():
        if not (folder / file).exists():
            make(folder / file)
            print(f"made {folder / file}")


if __name__ == "__main__":
    main(*sys.argv[1:])
