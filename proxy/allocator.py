"""Having the C library give memory back to the system."""

import ctypes
import platform

# By glibc's numbers for them. Left alone, it raises the first two after each large block, up to 64 MB for each of
# sixteen heaps on two cores, and keeps that much for good.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_OPTIONS = {_TRIM_THRESHOLD: 8 * 2**20, _MMAP_THRESHOLD: 2**20, _ARENA_MAX: 2}


def keep_little() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
