"""Files of a model on the Hugging Face hub."""

from pathlib import Path

from sopo.core.errors import InputError

ADAPTER_SETTINGS, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"  # as peft names them


def how_to_fetch_base(base: str, revision: str) -> str:
    """Says how to get the base model of a tagger's adapter onto a machine with no network."""
    return (
        f"The detector is an adapter on that model. Where there is a network, run `hf download {base} "
        f"config.json model.safetensors tokenizer.json tokenizer_config.json --revision {revision}`, "
        "and copy the cache (HF_HOME) here"
    )


def hub_file(model: str, name: str) -> Path | None:
    """Downloads a model's file, or returns None if the model is known to lack it. Doubt is an error."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except errors.HFValidationError:
        return None  # it is no hub id, which is reported when it is loaded
    except OSError as error:
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        is_absent = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404
        has_owner = "/" in model  # other names are SOPO's own, or older than any file of ours
        if is_absent or not has_owner or _was_absent(model, name):
            return None
        reason = str(cause or error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load {model} as a model folder or Hugging Face id: asking for its {name} failed: "
            f"{reason}\nTo work without the hub, first run `hf download {model}`, or name a folder"
        ) from None


def _was_absent(model: str, name: str) -> bool:
    """Whether the cache remembers a 404 for the file, or a list of the model's files without it."""
    from huggingface_hub import _CACHED_NO_EXIST, errors, get_cached_repo_tree, try_to_load_from_cache

    if try_to_load_from_cache(model, name) is _CACHED_NO_EXIST:
        return True
    try:
        return all(file.path != name for file in get_cached_repo_tree(model))
    except errors.CachedRepoTreeNotFoundError:
        return False
