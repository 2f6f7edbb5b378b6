"""Makes a process that trains on a CPU reuse its memory, as torch does by itself on a GPU."""

import ctypes
import platform

# The numbers of two of glibc's settings, from malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Stops glibc from handing freed memory back to the system.

    Every step frees and allocates the same large tensors. Fresh pages for them can take a third of an update.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, -1)  # never
        mallopt(_MMAP_MAX, 0)
