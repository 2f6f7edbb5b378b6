import json
import os
import sys

import pytest

from sopo import SopoError
from sopo.selftest.learning import learns_and_resumes
from sopo.selftest.suite import CHECKS
from tests.support import faults
from tests.support.runs import ROOT, launch, run_process
from tests.support.serving import ENVIRONMENT

pytestmark = pytest.mark.slow

# Python imports this at its start. If it fails, the fault is missing and the test fails too.
PLANT_IN_WORKERS = """
import sys

if "sopo.selftest.worker" in sys.orig_argv:
    from tests.support.faults import plant_from_environment

    plant_from_environment()
"""


@pytest.fixture
def selftest(sopo, tmp_path, monkeypatch):
    """Runs the command with empty caches, and with a fault in the processes that it starts."""

    def run(*words, fault):
        (tmp_path / "sitecustomize.py").write_text(PLANT_IN_WORKERS)
        for name in ("HF_HOME", "XDG_CACHE_HOME", "PYTHONPATH"):
            monkeypatch.setenv(name, str(tmp_path))
        monkeypatch.setenv("SOPO_TEST_FAULT", fault.__name__)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        return sopo("selftest", *words)

    return run


def statuses(output):
    return {result["check"]: result["status"] for result in json.loads(output)["checks"]}


@pytest.mark.extra
def test_every_check_passes_offline(tmp_path):
    places = dict.fromkeys(("HF_HOME", "XDG_CACHE_HOME", "TMPDIR"), str(tmp_path)) | {"PYTHONPATH": str(ROOT)}
    done = run_process([sys.executable, "-m", "sopo", "selftest", "--json"], os.environ | places, timeout=590)
    assert (done.returncode, statuses(done.stdout)) == (0, dict.fromkeys(CHECKS, "ok") | {"vllm": "left out"})


def test_a_fault_in_attention_is_named_and_the_other_checks_still_run(selftest, tmp_path):
    checks = ["attention", "memory"]
    code, output, errors = selftest("--json", "--checks", *checks, fault=faults.attention_sees_the_next_token)
    found = statuses(output)
    assert (list(found), found["attention"], found["memory"]) == (checks, "failed", "ok")
    assert "stock transformers" in json.loads(output)["checks"][0]["text"]
    assert code == 1 and "failed: attention" in errors
    assert json.loads((tmp_path / "sopo/speeds.json").read_text())["flops"] > 0


def test_a_crash_is_named_and_a_clusters_variables_are_ignored(selftest, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "16")
    monkeypatch.setenv("RANK", "3")
    code, output, _ = selftest("--checks", "zero-0", fault=faults.learner_crashes)
    assert code == 1 and output.startswith("FAIL") and "code 3" in output


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.sampler_keeps_its_weights, "stale weights"),
        (faults.resume_forgets_the_optimiser, "resumed run"),
    ],
)
def test_a_fault_in_training_is_named(monkeypatch, tmp_path, fault, cause):
    fault(monkeypatch)
    with pytest.raises(SopoError, match=cause):
        learns_and_resumes({"learner.zero_stage": 0, "student.precision": "fp32"}, tmp_path)


@pytest.mark.vllm
@pytest.mark.parametrize("faulty", [True, pytest.param(False, marks=pytest.mark.extra)])
def test_the_vllm_check_tells_whether_weights_arrive(tmp_path, monkeypatch, faulty):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SOPO_TEST_FAULT", faults.vllm_keeps_its_weights.__name__ if faulty else "")
    done = launch("tests/support/faults.py", tmp_path, launcher="fork")
    assert ("stale weights" in done.stderr, "status='ok'" in done.stdout) == (faulty, not faulty), done.stderr
