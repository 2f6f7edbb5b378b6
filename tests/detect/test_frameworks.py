"""Runs the examples of docs/integrations.md. The real packages get environments of their own."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.detect.conftest import judge
from tests.detect.test_server import serving
from tests.support.runs import ROOT

QUIET = {"RAGAS_DO_NOT_TRACK": "true", "DEEPEVAL_TELEMETRY_OPT_OUT": "1", "LANGSMITH_TRACING": "false"}
ROWS = """
PASSAGES, RIGHT = ["The bridge opened in 1978.", "It is green."], "It opened in 1978."
WRONG = "Purple elephants painted frozen volcanoes in 1987."
ROWS = [(PASSAGES, RIGHT), (PASSAGES, WRONG), ([], RIGHT)]
"""
RAGAS = """
results = supported.batch_score([dict(user_input="When?", response=a, retrieved_contexts=c) for c, a in ROWS])
assert [result.value for result in results] == [1, 0, None], results
assert results[1].reason == WRONG and "no context" in results[2].reason
"""
LANGCHAIN = """
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

statuses = []
for passages, answer in ROWS:
    model = FakeListChatModel(responses=[answer])
    write = ChatPromptTemplate(["{context} {input}"]) | model | StrOutputParser()
    chain = RunnablePassthrough.assign(context=lambda _: list(map(Document, passages))).assign(answer=write)
    statuses.append((chain | check).invoke({"input": "When?"})["detection"].status)
assert statuses == ["clean", "hallucinated", "error"], statuses
"""
DEEPEVAL = """
from deepeval import evaluate
from deepeval.test_case import LLMTestCase

cases = [LLMTestCase(input=str(n), actual_output=a, retrieval_context=c) for n, (c, a) in enumerate(ROWS)]
results = sorted(evaluate(cases, [Supported()]).test_results, key=lambda result: result.input)
assert [result.success for result in results] == [True, False, False], results
assert results[1].metrics_data[0].reason == "1987" and "no context" in results[2].metrics_data[0].error
"""


def example(heading):
    section = (ROOT / "docs/integrations.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"```py(?:thon)?\n(.*?)```", section, re.S)[1].replace("runs/demo/model", "word-overlap")


def environment(folder, *packages):
    uv = [sys.executable, "-m", "uv", "--no-config", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder / "bin/python", *packages], check=True)

    def run(code):
        variables = os.environ | QUIET | {"PYTHONPATH": str(ROOT)}
        return subprocess.run([folder / "bin/python", "-c", code], cwd=folder, env=variables).returncode

    return run


@pytest.mark.slow
@pytest.mark.extra
def test_ragas_and_langchain_run_beside_sopo(tmp_path):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    light = [name for name in needed if not name.startswith(("torch", "deepspeed", "peft"))]
    run = environment(tmp_path, *light, "ragas==0.4.3", "langchain-community<0.4.2", "langchain-core==1.9.7")
    assert run(example("Ragas") + ROWS + RAGAS) == 0
    assert run(example("LangChain") + ROWS + LANGCHAIN) == 0


@pytest.mark.slow
@pytest.mark.extra
def test_deepeval_asks_the_server(tmp_path_factory, endpoint):
    run, endpoint.answer = environment(tmp_path_factory.mktemp("deepeval"), "deepeval==4.3.1"), judge
    with serving({"model": "judge", "base_url": endpoint.url}) as client:
        assert run(example("DeepEval").replace("8080", str(client.base_url.port)) + ROWS + DEEPEVAL) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "code"), [("RIGHT", 0), ("WRONG", 1)])
def test_the_pytest_example_fails_on_an_unsupported_answer(tmp_path, answer, code):
    rag = f"@pytest.fixture\ndef rag():\n    return lambda question: (PASSAGES, {answer})\n"
    (tmp_path / "test_rag.py").write_text(example("pytest") + ROWS + rag)
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=variables, capture_output=True)
    assert (done.returncode, b"AssertionError: ['Purple" in done.stdout) == (code, bool(code))
