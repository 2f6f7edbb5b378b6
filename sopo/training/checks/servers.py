"""Checks, without changing them, that the vLLM servers suit a config."""

from collections.abc import Iterator
from pathlib import Path

from sopo.config import Config
from sopo.core.concurrency import gather, on_network_thread, run_async
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import JsonObject
from sopo.core.outage import ServerDown
from sopo.engines.devices import dtype_of
from sopo.engines.sampling.vllm_client import VllmClient

_TIMEOUT = 120.0


def check_servers(config: Config) -> None:
    run_async(on_network_thread(gather(_check(url, config) for url in config.sampler.urls)))


async def _check(url: str, config: Config) -> None:
    client = VllmClient(url, config.sampler.model_copy(update={"timeout": _TIMEOUT}))
    try:
        await client.tag()
        faults = list(_model_faults(config, (await client.models())[0]))
        if settings := await client.settings():
            faults += _setting_faults(config, settings)
        else:
            say(f"{url}/server_info fails, so its precision, logprob mode and LoRA flags are not checked")
    except ServerDown as error:
        raise SopoError(f"a sampler does not answer: {error}") from None
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{url} does not answer as `vllm serve` does") from None
    if faults:
        raise InputError(f"{url} needs " + "; and ".join(faults))


def _model_faults(config: Config, card: JsonObject) -> Iterator[str]:
    model = config.student.model
    if not {model, str(Path(model).resolve())} & {card["id"], card["root"]}:
        yield f"to serve {model}, not {card['id']} (a copy of it can take that name by --served-model-name)"
    if card["max_model_len"] < config.rollout.max_episode_tokens:
        yield f"--max-model-len {config.rollout.max_episode_tokens}, not {card['max_model_len']}"


def _setting_faults(config: Config, info: JsonObject) -> Iterator[str]:
    served = info["vllm_config"]
    if served["model_config"]["dtype"] != (dtype := str(dtype_of(config.student.precision))):
        yield f"--dtype {dtype.removeprefix('torch.')}"
    if config.rollout.temperature != 1 and served["model_config"]["logprobs_mode"] != "processed_logprobs":
        yield "--logprobs-mode processed_logprobs, since rollout.temperature is not 1"
    if config.lora.rank > (served["lora_config"] or {}).get("max_lora_rank", 0):
        yield f"--enable-lora and a --max-lora-rank of {config.lora.rank} or more"
    if config.lora.rank and not info["vllm_env"].get("VLLM_ALLOW_RUNTIME_LORA_UPDATING"):
        yield "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
