"""TRL spreads a model over every GPU that it sees, which would slow it against our one."""

import os


def first_gpu_only() -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
