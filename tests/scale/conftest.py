import pytest

from sopo.config_files import load_config
from tests.support.serving import ENVIRONMENT, Server


@pytest.fixture(scope="module", autouse=True)
def vllm_environment():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def student(guesser):
    return load_config(str(guesser)).student.model


@pytest.fixture(scope="session")
def started_servers(student, tmp_path_factory):
    """Two `vllm serve` processes of the guesser."""
    logs = tmp_path_factory.mktemp("servers")
    options = ["--enable-lora", "--max-lora-rank=8", "--max-loras=2", "--logprobs-mode=processed_logprobs"]
    options.append("--enable-prompt-tokens-details")
    started = [Server(student, logs / f"{index}.log", *options) for index in range(2)]
    try:
        yield [server.ready() for server in started]
    finally:
        for server in started:
            server.kill()


@pytest.fixture
def servers(started_servers):
    """The same, after any that an earlier test killed has come back."""
    for server in started_servers:
        if server.process.poll() is not None:
            server.start()
    return [server.ready() for server in started_servers]
