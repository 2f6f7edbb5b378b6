import asyncio

import pytest

from sopo import SopoError
from sopo.core.chat import PROBE, user
from sopo.models.cache import ReplyCache
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from tests.support.endpoint import completion


def ask(endpoint, cache, group="", text="Hello"):
    chat = open_chat(ModelSpec(model="m", base_url=endpoint.url, cache=cache))
    asyncio.run(chat.reply([user(text)], 1, group))


def test_a_reply_under_a_former_identity_moves_to_the_present_one(endpoint, tmp_path):
    for identities in (["by time"], ["by content", "by time"], ["by content", "by a copy's time"]):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", identities))
    assert len(endpoint.requests) == 1


def test_a_probe_always_reaches_the_model(endpoint, tmp_path):
    for _ in range(2):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", ["m"]), PROBE)
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(
    ("later", "change"),
    [
        ([completion("Hi") | {"model": "b"}], "answered as a, and now as b"),
        ([(400, {"error": "unknown field seed"}), completion("Hi") | {"model": "a"}], "was sent .*seed"),
    ],
)
def test_stored_replies_are_not_mixed_with_those_of_a_changed_endpoint(endpoint, tmp_path, later, change):
    endpoint.script = [completion("Hi") | {"model": "a"}] * 2 + later
    for text in ("One", "Two"):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", ["m"]), text=text)
    with pytest.raises(SopoError, match=change):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", ["m"]), text="Three")
