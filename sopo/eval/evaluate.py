"""Evaluates a local model or an endpoint on one split, resumably."""

from dataclasses import dataclass
from pathlib import Path

from sopo.config import Precision, SamplerConfig, StudentConfig, TeacherConfig
from sopo.core.chat import Chat
from sopo.core.console import progress, say
from sopo.core.files import Row, lock_folder
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.stopping import deferred_signals, run_async
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_dataset, select_split
from sopo.engines.saved_model import ModelCard, read_card
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import Inference
from sopo.rl.sampling import Sampler

DEFAULT_MAX_TOKENS = 8192


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    model: str
    data: str
    out: Path
    split: str
    tasks: tuple[str, ...]
    limit: int
    prompt: str | None
    max_tokens: int | None
    temperature: float
    seed: int
    precision: Precision
    base_url: str | None
    api_key_env: str
    concurrency: int
    timeout: float
    cache_gb: float
    sampler: str
    vllm_args: Row


def evaluate(job: Evaluation) -> Row:
    dataset = load_dataset(job.data).only(job.tasks)
    examples = fixed_sample(select_split(dataset, job.split), job.limit)
    card = _card(job)
    settings = {
        "model": job.model,
        "weights": _weights_stamp(Path(job.model)),
        **card.model_dump(),
        **{name: getattr(job, name) for name in ("temperature", "seed", "precision")},
    }
    with lock_folder(job.out):
        folder = EvalFolder(job.out, examples, settings)
        if folder.rows:
            say(f"{job.out} has {len(folder.rows):,} of {len(examples):,} rows already")
        if folder.missing:
            inference = Inference(_chat(job, card), Prompt(card.prompt, job.prompt or job.model), job.seed)
            folder.begin()
            with deferred_signals(), progress("evaluating", len(examples), len(folder.rows)) as advance:

                def record(row: Row) -> None:
                    folder.add(row)
                    advance()

                run_async(inference.predict_all(folder.missing, record))
        return folder.finish(dataset.provenance)


def _card(job: Evaluation) -> ModelCard:
    """Flags first, then what the model was trained with, then the defaults."""
    card = read_card(job.model, from_hub=job.base_url is None)
    if card is None and job.prompt is None:
        say(f"{job.model} carries no prompt of its own; using `{StudentConfig().prompt}` (see --prompt)")
    return ModelCard(
        prompt=card.prompt
        if card and not job.prompt
        else student_prompt(job.prompt or StudentConfig().prompt).text,
        thinking=card.thinking if card else True,
        max_tokens=job.max_tokens or (card.max_tokens if card else DEFAULT_MAX_TOKENS),
    )


def _weights_stamp(folder: Path) -> list[str]:
    """Tells a retrained model from the one that an unfinished evaluation began with."""
    return [f"{file.name} {file.stat().st_mtime_ns}" for file in sorted(folder.glob("*.safetensors"))]


def _chat(job: Evaluation, card: ModelCard) -> Chat:
    # Imported here: an endpoint needs no torch.
    if job.base_url:
        from sopo.engines.remote_chat import RemoteChat

        shared = ("model", "base_url", "api_key_env", "temperature", "concurrency", "timeout")
        values = {name: getattr(job, name) for name in shared}
        return RemoteChat(
            TeacherConfig(backend="openai", max_tokens=card.max_tokens, **values), card.thinking
        )
    from sopo.engines.local_chat import LocalChat
    from sopo.engines.models import load_renderer

    renderer = load_renderer(job.model, card.thinking)
    return LocalChat(renderer, _sampler(job), card.max_tokens, job.temperature)


def _sampler(job: Evaluation) -> Sampler:
    from sopo.engines.ranks import join_ranks
    from sopo.engines.sampler import TransformersSampler
    from sopo.engines.vllm_engine import VllmSampler

    limits = SamplerConfig(max_batch=job.concurrency, cache_gb=job.cache_gb)
    if job.sampler == "vllm":
        limits = limits.model_copy(update={"backend": "vllm", "vllm_args": job.vllm_args})
        return VllmSampler(job.model, job.precision, limits, join_ranks())
    return TransformersSampler(job.model, job.precision, limits)
