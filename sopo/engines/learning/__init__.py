"""The model in training: its forward pass, DeepSpeed and LoRA."""

import logging
import os

import torch

# SOPO uses CUDA or the CPU. DeepSpeed chooses a device as it is imported, and would take a Mac's GPU,
# or warn that it has found none.
if not (torch.backends.cuda.is_built() and torch.cuda.device_count()):
    os.environ.setdefault("DS_ACCELERATOR", "cpu")

# peft imports bitsandbytes where that is installed, and it warns of kernels that SOPO never uses.
logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
