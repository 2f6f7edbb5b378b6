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

_LEAST_WIDTH_FOR_BF16 = 512  # A narrower model spends little of its time in matrix products.

_auto_on_cpu: list[Precision] = []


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
    if precision == "auto":
        precision = "bf16" if has_gpu() else (enclosing_precision() or "fp32")
    return torch.bfloat16 if precision == "bf16" else torch.float32


def fastest_precision(width: int) -> Precision:
    """Returns the precision in which this machine's CPU is fastest at training a model of this width."""
    capabilities = torch.cpu.get_capabilities()
    has_bf16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return "bf16" if has_bf16 and width >= _LEAST_WIDTH_FOR_BF16 else "fp32"


def enclosing_precision() -> Precision | None:
    """Returns the precision of the innermost `auto_on_cpu` block, if there is one."""
    return _auto_on_cpu[-1] if _auto_on_cpu else None


@contextmanager
def auto_on_cpu(precision: Precision) -> Iterator[None]:
    """Sets what `auto` means on a CPU within this block. Outside any such block it is fp32."""
    _auto_on_cpu.append(precision)
    try:
        yield
    finally:
        _auto_on_cpu.pop()


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Gives torch so many threads for this block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
