"""The size of a frozen model's key-value cache, where the user gives none."""

from pathlib import Path

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

from sopo.config import Precision
from sopo.engines.devices import dtype_of, has_gpu
from sopo.engines.loading import load_model_config, loading

_LEAST_GB = 8.0
_SHARE = 0.7  # The rest is for the forward passes, and for other models.


def default_cache_gb(name: str | Path, precision: Precision) -> float:
    """Returns the gigabytes for the cache of a model that is about to be loaded.

    On a GPU, that is most of the free memory that the model's weights will leave.
    """
    if not has_gpu():
        return _LEAST_GB
    config = load_model_config(name)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:  # Only vLLM can run it, so its size is unknown.
        return _LEAST_GB
    with loading(name), torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    weight_bytes: int = model.num_parameters() * dtype_of(precision).itemsize
    free_bytes, _ = torch.cuda.mem_get_info()
    return max(_SHARE * (free_bytes - weight_bytes) / 1e9, _LEAST_GB)
