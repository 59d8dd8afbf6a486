import os

import pytest

from trimtab.adapters import files, owners

pytestmark = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")


def test_a_file_keeps_its_own_owner_whoever_has_the_folder(tmp_path):
    file = tmp_path / "settings"
    file.touch()
    os.chown(file, 4321, 8765)

    files.write(file, "new")

    assert (file.stat().st_uid, file.stat().st_gid) == (4321, 8765)


def test_a_folder_is_handed_over_without_what_its_links_lead_to(tmp_path):
    shard, outside = tmp_path / "state" / "vectors" / "shard", tmp_path / "outside"
    shard.mkdir(parents=True)
    os.chown(tmp_path / "state", 4321, 8765)
    for file in (shard / "data", outside):
        file.touch()
    (shard / "soft").symlink_to(outside)
    (shard / "hard").hardlink_to(outside)

    owners.hand_over(shard.parent)

    assert [path.stat().st_uid for path in (shard.parent, shard, shard / "data", outside)] == [4321, 4321, 4321, 0]
