"""Keeps SOPO's stock prompt from a served model that may have been trained with another."""

from sopo.core.detection import UNREAD, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.models.card import folder_of, read_card
from sopo.models.predictor import Predictor
from sopo.models.remote_chat import RemoteChat
from sopo.models.spec import ModelSpec

# The `owned_by` of servers that run their user's weights. Ollama's is "library", and LM Studio's the last.
_OWN_SERVERS = ("vllm", "sglang", "llamacpp", "library", "organization_owner")


class StockPrompted:
    """Gives no verdict until the endpoint, once it is up, has been asked what it serves."""

    def __init__(self, predictor: Predictor, spec: ModelSpec) -> None:
        self._predictor, self._spec, self._is_cleared = predictor, spec, False
        self._endpoint = RemoteChat(spec, max_tokens=1)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        found = await self._predictor.predict(example, seed, group)
        if not (self._is_cleared or found.failure in UNREAD):
            _refuse_own_weights(self._spec.model, await self._endpoint.listing())
            self._is_cleared = True
        return found


def _refuse_own_weights(name: str, listing: JsonObject) -> None:
    """A folder that is here, and has no card, is known to need no prompt of its own."""
    root = str(listing.get("root") or "")
    if root and folder_of(root).is_dir():
        if read_card(root, from_hub=False):
            raise InputError(f"{name} is {root}, which has a prompt of its own; pass --prompt {root}")
    elif root or listing.get("owned_by") in _OWN_SERVERS:
        raise InputError(
            f"the endpoint cannot tell whether {name} was trained with a prompt of its own. If it was, "
            "pass its folder or its sopo.json as --prompt; if not, pass --prompt reasoning"
        )
