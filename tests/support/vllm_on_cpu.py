"""Lets vLLM's CUDA wheel run on a CPU, where it lacks the compiled kernels for its paged cache.

Only those are replaced, by slow ones in torch. Scheduler, cache, sampler, loader and server stay vLLM's.
"""

import torch
from vllm import _custom_ops
from vllm.v1.worker.cpu_worker import CPUWorker


def _slots(starts, positions, table, slots, block):
    bounds = starts.tolist()
    for blocks, first, last in zip(table, bounds, bounds[1:], strict=False):
        places = positions[first:last]
        slots[first:last] = blocks[places // block].long() * block + places % block


def _store(keys, values, key_cache, value_cache, slots, *_, **__):
    block = key_cache.shape[2]
    for new, cache in ((keys, key_cache), (values, value_cache)):
        cache.transpose(1, 2)[slots // block, slots % block] = new[: len(slots)]


def _attention(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **options):
    assert options["causal"] and options["sliding_window"] == -1
    block, bounds = key_cache.shape[2], query_start_loc.tolist()
    for blocks, length, first, last in zip(block_table, seq_lens.tolist(), bounds, bounds[1:], strict=False):
        places = torch.arange(length)
        found = blocks[places // block], slice(None), places % block
        heads_first = (
            part.transpose(0, 1)[None] for part in (query[first:last], key_cache[found], value_cache[found])
        )
        visible = places <= places[first - last :, None]
        output[first:last] = torch.nn.functional.scaled_dot_product_attention(
            *heads_first, visible, scale=options["scale"], enable_gqa=True
        )[0].transpose(0, 1)


def _nothing(*_, **__):
    return None


torch.ops._C.compute_slot_mapping_kernel_impl = _slots
torch.ops._C.init_cpu_memory_env = torch.ops._C.silu_and_mul = _nothing
_custom_ops.cpu_attn_get_scheduler_metadata = _nothing
_custom_ops.cpu_attn_reshape_and_cache = _store
_custom_ops.cpu_attention_with_kv_cache = _attention


class Worker(CPUWorker):
    """Naming this class makes vLLM's worker process import the module."""
