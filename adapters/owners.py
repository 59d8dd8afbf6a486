"""Whose a file is. What root makes in a user's folder is that user's, who could not read it otherwise."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def make_folder(folder: Path) -> None:
    """With its parents. Those that are new are private."""
    if folder.is_dir():
        return
    if not folder.parent.exists() and folder.parent != folder:
        make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    _give(folder, _owner_in(folder.parent))


def make_file(file: Path) -> None:
    """Empty and private. One that exists is not even opened."""
    make_folder(file.parent)
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
        _give(file, _owner_in(file.parent))


def prepare_draft(descriptor: int, target: Path) -> None:
    """Give an open file the owner and group of the one that it will replace, or become."""
    _give(descriptor, target.stat() if target.exists() else _owner_in(target.parent))


def hand_over(folder: Path) -> None:
    """For a folder that a library has filled. Links are not followed."""
    if folder.is_dir() and (owner := _owner_in(folder.parent)):
        for _, _, names, descriptor in os.fwalk(folder):
            _give(descriptor, owner)
            for name in names:
                with suppress(OSError):
                    if os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_nlink == 1:
                        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)


def _owner_in(folder: Path) -> os.stat_result | None:
    """None where a new file is rightly its maker's, as in a folder that everybody shares."""
    if os.name != "posix" or os.geteuid() != 0:
        return None
    status = folder.stat()
    return status if status.st_uid != 0 and not status.st_mode & stat.S_ISVTX else None


def _give(file: Path | int, owner: os.stat_result | None) -> None:
    if owner and os.name == "posix":
        # Only root may give a file away, and some file systems have no owners.
        with suppress(OSError):
            os.chown(file, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(file, int))
