import re

import pytest

from sopo import Detector
from sopo.core.answer import format_answer

TEMPLATE = "C: {{ context }}\nQ: {{ question }}\nR: {{ response }}"


def judge(request):
    """Flags each number in the response that the context lacks."""
    context, _, response = request["messages"][-1]["content"].rpartition("\nR: ")
    known = re.findall(r"\d+", context)
    return "I compared the numbers.\n" + format_answer(
        n for n in re.findall(r"\d+", response) if n not in known
    )


@pytest.fixture
def remote(endpoint):
    endpoint.answer = judge
    return lambda **options: Detector("judge", endpoint.url, **{"prompt": TEMPLATE, **options})


@pytest.fixture
def detect(sopo, endpoint, tmp_path):
    """Runs `sopo detect` against the judge."""
    endpoint.answer = judge
    (tmp_path / "prompt.txt").write_text(TEMPLATE)
    flags = ["--model", "judge", "--base-url", endpoint.url, "--prompt", tmp_path / "prompt.txt"]

    def run(*words):
        return sopo("detect", *flags, *words)

    run.flags = flags
    return run
