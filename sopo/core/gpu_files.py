"""Tells without torch whether the machine has a GPU."""

import os
from pathlib import Path

_DEVICE_FILES = Path("/dev")
_WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so")  # Linux under Windows has this, and no device file.


def has_gpu_files() -> bool:
    """Whether a GPU's device file exists, and is not hidden. It exists even if the driver does not work."""
    is_wanted = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return is_wanted and (any(_DEVICE_FILES.glob("nvidia[0-9]*")) or _WSL_DRIVER.exists())
