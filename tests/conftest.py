import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.endpoint import Endpoint

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_configure(config):
    # The other tests expect a CPU's precision and any number of ranks, so only `-m gpu` sees the GPUs.
    # An empty list would hide them too, but vLLM takes it for Ray's, and then expects Triton to work.
    if not config.option.markexpr.startswith("gpu"):
        os.environ |= {"CUDA_VISIBLE_DEVICES": "-1", "DS_ACCELERATOR": "cpu"}
    os.environ["SOPO_ONEDNN"] = "1"  # the kernels that are ours to test, whichever this CPU prefers


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # On a CPU, vLLM patches torch for the rest of its process.
    items.sort(key=lambda item: item.get_closest_marker("vllm") is not None)
    for item in items:
        stack = item.get_closest_marker("vllm") or item.get_closest_marker("openrlhf")
        if stack or {"guesser", "real_data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("gpu") and not _has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device, and `-m gpu`"))


_modules_when_frozen = 0


def pytest_runtest_setup():
    """Hides what has been imported from the garbage collector, which training calls after every stage.

    Looking through the objects of torch and transformers each time would take longer than a tiny stage.
    """
    global _modules_when_frozen
    if len(sys.modules) > _modules_when_frozen + 100:
        _modules_when_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


def _has_gpu():
    import torch

    return torch.cuda.is_available()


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
def train(sopo, guesser, tmp_path):
    """Trains the guesser in this process; returns the exit code, the errors and the run folder."""
    from tests.support.runs import flags

    def run(out="run", **settings):
        code, _, errors = sopo("train", guesser, "--out", tmp_path / out, *flags(settings))
        return code, errors, tmp_path / out

    return run


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
def sopo(capfd):
    """Runs the command in this process; returns its exit code, output and errors."""
    from sopo.cli import main

    def run(*words):
        capfd.readouterr()
        code = main([str(word) for word in words])
        return code, *capfd.readouterr()

    return run
