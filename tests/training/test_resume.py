import os
import shutil
import signal

import pytest

from sopo.config_files import load_config
from sopo.engines.learning.learner import Learner
from tests.support.examples import load, save
from tests.support.runs import history, launch, same_weights

SIX_STEPS = ["--train.steps=6", "--sft.steps=4", "--sft.batch_size=3", "--learner.warmup_share=0.7"]


def assert_same_run(first, second):
    assert history(first) == history(second)
    assert same_weights(first / "model", second / "model")
    assert same_weights(first / "sft" / "model", second / "sft" / "model")


@pytest.fixture(scope="module")
def unbroken(guesser, tmp_path_factory):
    from sopo.cli import main

    out = tmp_path_factory.mktemp("unbroken")
    assert main(["train", str(guesser), *SIX_STEPS, "--out", str(out)]) == 0
    return out


def signal_at_update(monkeypatch, count, number):
    update, calls = Learner.update, []

    def signalling(*arguments):
        calls.append(1)
        if len(calls) == count:
            os.kill(os.getpid(), number)
        return update(*arguments)

    monkeypatch.setattr(Learner, "update", signalling)


@pytest.mark.parametrize(
    ("update", "number", "checkpoint"),
    [(3, signal.SIGINT, "sft-000003"), (7, signal.SIGTERM, "step-000003"), (9, signal.SIGINT, "step-000005")],
    ids=["in the cold start", "in RL", "later in RL"],
)
def test_a_signal_saves_and_the_same_command_resumes(
    sopo, guesser, unbroken, tmp_path, monkeypatch, update, number, checkpoint
):
    signal_at_update(monkeypatch, update, number)
    command = ["train", guesser, *SIX_STEPS, "--out", tmp_path]
    assert sopo(*command)[0] == 130
    code, _, errors = sopo(*command)
    assert (code, checkpoint in errors) == (0, True)
    assert_same_run(tmp_path, unbroken)


def test_a_run_stopped_before_the_base_model_is_scored_ends_the_same(sopo, guesser, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree(run / "eval" / "base")
    (run / "summary.json").unlink()
    assert sopo("train", guesser, *SIX_STEPS, "--out", run)[0] == 0
    assert_same_run(run, unbroken)


def test_a_run_cut_at_the_end_of_an_epoch_goes_on_with_more_steps(sopo, guesser, tmp_path):
    for out, stops in [("straight", [7]), ("cut", [5, 7])]:  # 10 rows, 4 a step
        for steps in stops:
            assert (
                sopo("train", guesser, "--eval.every=0", f"--train.steps={steps}", "--out", tmp_path / out)[0]
                == 0
            )
    assert history(tmp_path / "straight") == history(tmp_path / "cut")
    assert same_weights(tmp_path / "straight" / "model", tmp_path / "cut" / "model")


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "ranks"), [(0, None), (3, 2)])
def test_sigkill_mid_step_and_mid_save_changes_nothing(guesser, tmp_path, stage, ranks):
    # With no validation the model is the last step's, whose weights must be equal bit for bit.
    command = ["train", guesser, *SIX_STEPS, "--eval.every=0", f"--learner.zero_stage={stage}", "--out"]

    def run(out, when="step", count=0, launcher="fork"):
        return launch(
            "tests/support/killed.py", when, count, *command, tmp_path / out, ranks=ranks, launcher=launcher
        )

    # Forked processes all order a set alike. A new interpreter shows a result that depends on that order.
    assert run("unbroken", launcher="fork" if ranks else None).returncode == 0
    assert run("killed", "step", 4 + 3).returncode != 0
    assert run("killed", "save", 1).returncode != 0
    assert (tmp_path / "killed" / "checkpoints" / "step-000004.partial").exists()
    result = run("killed")
    assert result.returncode == 0, result.stderr
    assert "step-000004.partial, which was not finished" in result.stderr
    assert f"Resuming from {tmp_path / 'killed' / 'checkpoints' / 'step-000002'}" in result.stderr
    assert_same_run(tmp_path / "killed", tmp_path / "unbroken")


def test_a_checkpoint_with_a_file_cut_short_is_skipped_by_name(sopo, guesser, tmp_path):
    command = ["train", guesser, "--checkpoint.keep=2", "--out", tmp_path]
    sopo(*command)
    next(tmp_path.glob("checkpoints/step-000003/**/*.pt")).write_bytes(b"cut")
    code, _, errors = sopo(*command, "--train.steps=4")
    assert (code, "step-000003, whose files" in errors) == (0, True)
    assert [line["step"] for line in load(tmp_path / "metrics.jsonl")] == [1, 2, 3, 4]


def test_more_steps_do_not_bring_the_warm_up_back(sopo, guesser, tmp_path):
    for steps in (2, 4):
        sopo("train", guesser, "--learner.warmup_share=1", f"--train.steps={steps}", "--out", tmp_path)
    assert [line["learning_rate"] for line in load(tmp_path / "metrics.jsonl")] == [5e-4, 1e-3, 1e-3, 1e-3]


def test_moved_data_is_accepted_but_changed_data_or_settings_are_not(sopo, guesser, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    command = ["train", guesser, *SIX_STEPS, "--out", tmp_path / "run", "--data.source", tmp_path / "d.jsonl"]
    rows = load(shutil.copy(load_config(str(guesser)).data.source, tmp_path / "d.jsonl"))
    code, _, errors = sopo(*command)
    assert (code, "is finished" in errors) == (0, True)
    code, _, errors = sopo(*command, "--seed", 2)
    assert (code, "seed was 1 and is now 2" in errors) == (2, True)
    code, _, errors = sopo("sft", *command[1:], "--train.steps=0")
    assert (code, "already at RL step 6" in errors) == (2, True)
    save(tmp_path / "d.jsonl", rows[1:])
    code, _, errors = sopo(*command)
    assert (code, "the data changed" in errors) == (2, True)
    assert_same_run(tmp_path / "run", unbroken)


def test_other_starting_weights_refuse_a_resume(train, guesser, tmp_path):
    start = shutil.copytree(guesser.parent / "sft" / "model", tmp_path / "start")
    run = train(student__model=start, train__steps=1, eval__every=0)[2]
    shutil.copy(run / "model" / "model.safetensors", start)
    code, errors, _ = train(student__model=start, train__steps=2, eval__every=0)
    assert (code, "the starting model changed" in errors) == (2, True)
