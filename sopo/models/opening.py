"""Opens a ModelSpec as a Chat or a Sampler. The imports are late, since an endpoint needs no torch."""

from sopo.config import SamplerConfig
from sopo.core.chat import Chat
from sopo.models.cache import CachedChat
from sopo.models.local_chat import LocalChat
from sopo.models.spec import DEFAULT_MAX_TOKENS, ModelSpec
from sopo.rl.sampling import Sampler


def open_chat(spec: ModelSpec) -> Chat:
    """Connect to the spec's endpoint or load its model, behind its reply cache if it has one."""
    chat: Chat
    limit = spec.max_tokens or DEFAULT_MAX_TOKENS
    if spec.base_url:
        from sopo.models.endpoint.chat import RemoteChat

        chat = RemoteChat(spec, limit)
    else:
        from sopo.engines.loading import load_renderer

        renderer = load_renderer(spec.model, spec.thinking)
        chat = LocalChat(renderer, open_sampler(spec), limit, spec.temperature, spec.top_k, spec.answer_share)
    return CachedChat(chat, spec.cache, limit) if spec.cache else chat


def open_sampler(spec: ModelSpec) -> Sampler:
    """Load the spec's model into the engine that the spec names."""
    from sopo.engines.sampling.cache_size import default_cache_gb

    cache_gb = spec.cache_gb or default_cache_gb(spec.model, spec.precision)
    limits = SamplerConfig(max_batch=spec.concurrency, cache_gb=cache_gb)
    if spec.sampler == "vllm":
        from sopo.engines.loading import model_source
        from sopo.engines.ranks import join_ranks
        from sopo.engines.sampling.vllm_engine import VllmSampler

        limits = limits.model_copy(update={"backend": "vllm", "vllm_args": spec.vllm_args})
        return VllmSampler(model_source(spec.model), spec.precision, limits, join_ranks())
    from sopo.engines.sampling.sampler import TransformersSampler

    return TransformersSampler(spec.model, spec.precision, limits)
