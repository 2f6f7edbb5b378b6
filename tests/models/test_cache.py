import asyncio

from sopo.core.chat import PROBE, user
from sopo.models.cache import ReplyCache
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec


def ask(endpoint, cache, group=""):
    chat = open_chat(ModelSpec(model="m", base_url=endpoint.url, cache=cache))
    asyncio.run(chat.reply([user("Hello")], 1, group))


def test_a_reply_under_a_former_identity_moves_to_the_present_one(endpoint, tmp_path):
    for identities in (["by time"], ["by content", "by time"], ["by content", "by a copy's time"]):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", identities))
    assert len(endpoint.requests) == 1


def test_a_probe_always_reaches_the_model(endpoint, tmp_path):
    for _ in range(2):
        ask(endpoint, ReplyCache(tmp_path / "calls.jsonl", ["m"]), PROBE)
    assert len(endpoint.requests) == 2
