import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.endpoint import Endpoint

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SOPO_TEST_DATA"):
        pytest.skip("set SOPO_TEST_DATA to a folder with ragtruth/ and predictions/")
    return Path(os.environ["SOPO_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes a small random model once for each set of arguments, and returns its folder."""
    from tests.support.models import write_model

    folders = {}

    def make(kind="qwen3", **settings):
        key = repr((kind, settings))
        if key not in folders:
            folders[key] = str(write_model(tmp_path_factory.mktemp(kind), kind, **settings))
        return folders[key]

    return make


@pytest.fixture(scope="session")
def guesser(tmp_path_factory):
    """A small model that has learnt the answer format but not the task, so that its rewards differ."""
    from tests.support.runs import train_guesser

    return train_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
def sopo(capsys):
    """Runs the command in this process; returns its exit code, output and errors."""
    from sopo.cli import main

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run
