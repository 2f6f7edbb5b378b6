import pytest

from sopo import Detector, SopoError
from sopo.config import SamplerConfig
from sopo.core.addresses import key_variable
from sopo.core.answer import format_answer
from sopo.core.concurrency import run_async
from sopo.core.openai_client import openai_client
from sopo.engines.sampling.vllm_client import VllmClient
from tests.support.endpoint import Endpoint
from tests.support.examples import CONTEXT, RESPONSE


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example.org/v1", ""),
        ("https://example.org/api.openai.com", ""),
    ],
)
def test_only_openai_gets_a_key_that_was_not_named(url, variable):
    assert (key_variable("", url), key_variable("MINE", url)) == (variable, "MINE")


def test_another_endpoint_gets_no_key_and_the_error_says_how_to_give_one(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    endpoint.script = [401]
    with pytest.raises(SopoError, match="--api-key-env"):
        Detector("judge", endpoint.url).detect(CONTEXT, RESPONSE)
    assert endpoint.keys == ["Bearer none"]


def test_only_openai_gets_the_headers_of_its_environment_variables(endpoint, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nAuthorization: Bearer private")
    endpoint.script = [format_answer([]), {"weight_version": 1}]
    Detector("judge", endpoint.url, headers={"X-Team": "mine"}).detect(CONTEXT, RESPONSE)
    assert endpoint.headers["X-Team"] == "mine" and "private" not in str(endpoint.headers)
    run_async(VllmClient(endpoint.url, SamplerConfig()).tag())
    assert endpoint.keys == ["Bearer none"] * 2 and "private" not in str(endpoint.headers)
    unsent = openai_client("https://api.openai.com/v1", "key", {}).default_headers
    assert unsent["X-Gateway"] == unsent["OpenAI-Project"] == "private"


def test_calls_to_this_machine_pass_by_a_proxy(endpoint, monkeypatch):
    endpoint.answer = lambda _: format_answer([])
    with Endpoint() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        found = Detector("judge", endpoint.url).detect(CONTEXT, RESPONSE)
    assert (found.status, proxy.requests) == ("clean", [])


def test_calls_to_a_sampler_on_this_machine_pass_by_a_proxy(endpoint, monkeypatch):
    with Endpoint() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        endpoint.models, proxy.models = [{"id": "student"}], [{"id": "proxy"}]
        assert run_async(VllmClient(endpoint.url, SamplerConfig()).models()) == [{"id": "student"}]


def test_an_account_without_credit_is_asked_once(endpoint):
    endpoint.answer = lambda _: (
        429,
        {"error": {"message": "Check your plan.", "code": "insufficient_quota"}},
    )
    with pytest.raises(SopoError, match="no credit"):
        Detector("judge", endpoint.url).detect(CONTEXT, RESPONSE)
    assert len(endpoint.requests) == 1
