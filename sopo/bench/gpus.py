"""Shows both trainers one GPU. TRL would spread a model over all that it sees, which slows it."""

import os


def first_gpu_only() -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
