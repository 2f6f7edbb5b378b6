"""Makes a process that trains on a CPU reuse its memory, as torch does by itself on a GPU."""

import ctypes
import platform

# The numbers of three of glibc's settings, from malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4

# What glibc settles on by itself, in a process that uses large blocks.
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65536}


def keep_freed_memory() -> None:
    """Stops glibc from handing freed memory back to the system.

    Every step frees and allocates the same large tensors. Fresh pages for them can take a third of an update.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, -1)  # never
        mallopt(_MMAP_MAX, 0)


def return_freed_memory() -> None:
    """Undoes `keep_freed_memory`, and hands back what was kept.

    The work that follows training needs blocks of other sizes, which would pile up on top of the kept ones.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for setting, value in _USUAL.items():
            libc.mallopt(setting, value)
        libc.malloc_trim(0)
