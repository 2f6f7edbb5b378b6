"""The model in training: its forward pass, DeepSpeed and LoRA."""

import os

import torch

# SOPO uses CUDA or the CPU. DeepSpeed chooses a device as it is imported, and would take a Mac's GPU.
if not torch.backends.cuda.is_built():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
