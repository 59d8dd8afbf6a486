"""What the set-up commands share on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from trimtab.adapters.files import ConfigError
from trimtab.proxy.cli.options import FLAGS
from trimtab.proxy.setup.gateway import SetupError

LOCATION_FLAGS = ("state_dir", "config")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (ConfigError, SetupError, OSError) as error:
        raise click.ClickException(str(error)) from error


def given_flags() -> dict[str, str]:
    """The settings that were typed as flags, apart from those that say where the state is."""
    typed = click.get_current_context().params
    return {name: typed[name] for name in FLAGS if name not in LOCATION_FLAGS and typed.get(name) is not None}
