"""Which device the models run on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from sopo.config import Precision
from sopo.core.errors import SopoError
from sopo.core.gpu_files import has_gpu_files

# cuDNN's attention makes a plan for each new length, and hardly two of our passes have the same.
torch.backends.cuda.enable_cudnn_sdp(False)


@cache
def has_gpu() -> bool:
    """Whether there is a GPU. One that torch cannot use is an error, since a CPU run may take years."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return True
        present = torch.cuda.device_count()  # by NVML, which answers with any driver
    if present or (torch.version.cuda and has_gpu_files()):
        cause = str(complaints[0].message).partition(". ")[0] if complaints else "CUDA does not start"
        raise SopoError(
            f"torch cannot use this machine's GPU ({cause}). torch {torch.__version__} needs a driver for "
            f"CUDA {torch.version.cuda}; `nvidia-smi` shows the newest that yours serves. Update the driver, "
            "or install a build of torch for it. To use the CPU, set CUDA_VISIBLE_DEVICES=-1"
        )
    return False


def device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if has_gpu() else torch.device("cpu")


def device_name() -> str:
    return torch.cuda.get_device_name() if has_gpu() else "cpu"


def dtype_of(precision: Precision) -> torch.dtype:
    half = precision == "bf16" or (precision == "auto" and has_gpu())
    return torch.bfloat16 if half else torch.float32


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Gives torch so many threads for this block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
