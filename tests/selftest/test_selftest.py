import json
import os
import sys

import pytest

from sopo import SopoError
from sopo.engines.encoder import Encoder
from sopo.engines.learning.learner import Learner
from sopo.selftest import peer, reader
from sopo.selftest.guidance import beats_grpo
from sopo.selftest.learning import learns_and_resumes
from sopo.selftest.suite import CHECKS, GROUPS
from tests.support import faults
from tests.support.examples import load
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


def test_a_group_that_is_cut_short_keeps_the_results_so_far(sopo, tmp_path, monkeypatch):
    def cut_short(wanted, *_):
        assert wanted == [*GROUPS["speed"], "devices"]
        yield {"check": "memory", "status": "ok", "text": "", "figures": {"peak_bytes": 7}, "seconds": 1}
        raise KeyboardInterrupt

    monkeypatch.setattr("sopo.cli.training.selftest.run_checks", cut_short)
    out = tmp_path / "new/results.jsonl"
    for _ in range(2):
        assert sopo("selftest", "--checks", "speed", "devices", "--out", out)[0] == 130
    assert [result["figures"] for result in load(out)] == [{"peak_bytes": 7}] * 2


def test_the_reader_gives_the_scores_of_each_row_alone_and_learns(tmp_path):
    figures = reader.scores_and_learns(tmp_path).figures
    assert figures["fp32 scores"] < 1e-5 < figures["bf16 scores"] < 0.02
    assert figures["last_loss"] < 0.7 * figures["first_loss"]


def test_a_reader_that_scores_differently_on_the_device_is_named(tmp_path, monkeypatch):
    softmax = Encoder._softmax
    monkeypatch.setattr(Encoder, "_softmax", lambda *arguments: softmax(*arguments).roll(1, 0))
    with pytest.raises(SopoError, match="fp32 scores differ from the CPU's"):
        reader.scores_and_learns(tmp_path)


def test_a_reader_whose_gradient_differs_on_the_device_is_named(tmp_path, monkeypatch):
    gradient, factors = reader._gradient, iter([1.01, 1.0])
    monkeypatch.setattr(reader, "_gradient", lambda *arguments: gradient(*arguments) * next(factors))
    with pytest.raises(SopoError, match="fp32 gradients differ from the CPU's"):
        reader.scores_and_learns(tmp_path)


def test_a_reader_that_does_not_learn_is_named(tmp_path, monkeypatch):
    step = Learner._step
    monkeypatch.setattr(Learner, "_step", lambda learner, _: step(learner, 0.0))
    monkeypatch.setattr(reader, "_STEPS", 2)
    with pytest.raises(SopoError, match="should fall"):
        reader.scores_and_learns(tmp_path)


def test_guidance_fails_for_a_student_that_cannot_use_hints(tmp_path):
    """test_guidance.py has the check that passes, since it has the whole cold start."""
    small = {"sft.steps": 2, "train.steps": 2, "train.prompts_per_step": 2, "eval.validation_rows": 4}
    finding = beats_grpo(small, tmp_path)
    assert finding.status == "failed" and finding.figures["f1"] < 0.9 and finding.figures["grpo_flops"] > 0


@pytest.mark.parametrize(("race", "tokens"), [(peer.SHORT, 8), (peer.LONG, 212)], ids=["short", "long"])
def test_both_trainers_are_timed_and_the_model_is_removed(tmp_path, race, tokens):
    finding = peer.against_trl(race, tmp_path / "model")
    assert f"8 x {tokens} tokens" in finding.text and "target" not in finding.text
    assert finding.figures["speedup"] == finding.figures["trl_seconds"] / finding.figures["seconds"]
    assert finding.figures["share_of_matrix_speed"] > 0 and not (tmp_path / "model").exists()


@pytest.mark.vllm
@pytest.mark.parametrize("faulty", [True, pytest.param(False, marks=pytest.mark.extra)])
def test_the_vllm_check_tells_whether_weights_arrive(tmp_path, monkeypatch, faulty):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SOPO_TEST_FAULT", faults.vllm_keeps_its_weights.__name__ if faulty else "")
    done = launch("tests/support/faults.py", tmp_path, launcher="fork")
    assert ("stale weights" in done.stderr, "status='ok'" in done.stdout) == (faulty, not faulty), done.stderr
