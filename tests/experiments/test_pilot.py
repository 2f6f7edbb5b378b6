import json
import signal

import pytest

from sopo.eval.bootstrap import Estimate
from sopo.experiments.pilot.finding import Finding, TrainingFigures, hint_figures
from sopo.experiments.pilot.race import Runner
from sopo.training.run.folder import RunFolder
from tests.support.examples import load
from tests.support.runs import flags, launch


def finding(attempts, teacher, try_again, lead):
    """The first `teacher` attempts recover after its hint, and the first `try_again` after that control."""
    counts = {"teacher": teacher, "try_again": try_again, "leak": attempts}
    rows = [
        {"source_id": n, "group_failed": True}
        | {
            kind: {"recovered": n < count, "feedback": {"text": "Sure?" if n else None}}
            for kind, count in counts.items()
        }
        for n in range(attempts)
    ]
    rows.append({"source_id": "solved at once", "group_failed": False})
    scores = dict.fromkeys(("start", "grpo", "guided"), Estimate(0.5, 0.4, 0.6))
    gap = Estimate(lead, lead - 0.05, lead + 0.05)
    return Finding(hint_figures(rows), TrainingFigures("sopo", 100, scores, gap, {}, {}))


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ((200, 100, 10, 0.2), "guidance helps"),
        ((200, 100, 10, 0.02), "too little to tell"),
        ((200, 100, 10, -0.2), "grpo is better"),
        ((400, 24, 5, 0.3), "guidance helps"),
        ((200, 62, 60, 0.2), "hints do not help"),
        ((200, 0, 0, 0), "hints do not help"),
        ((4, 2, 2, 0), "too little to tell"),
        ((2, 0, 0, 0), "too little to tell"),
        ((0, 0, 0, 0.2), "too little to tell"),
    ],
)
def test_the_finding_follows_the_intervals(figures, verdict):
    found = finding(*figures)
    assert json.loads(json.dumps(found.to_row()))["verdict"] == verdict
    assert ("That counts 1 of" in found.text()) == bool(figures[0])
    assert len(found.tables()[0].rows) == (4 if figures[0] else 1)


@pytest.fixture
def pilot(sopo, guesser, tmp_path):
    def run(minutes=0.001, **settings):
        words = ["pilot", guesser, "--out", tmp_path / "pilot", "--minutes", minutes, "--json"]
        code, output, errors = sopo(*words, *flags(settings))
        return code, output and json.loads(output), errors

    return run


@pytest.mark.parametrize("cold_start", [{}, {"sft.steps": 1, "sft.batch_size": 2}])
def test_a_pilot_with_no_time_takes_one_round_and_never_sees_the_test_rows(sopo, pilot, tmp_path, cold_start):
    code, result, errors = pilot(**cold_start)
    assert code == 0, errors
    assert (result["hints"]["groups"], result["training"]["steps"]["guided"]) == (4, 1)
    assert result["training"]["flops"]["grpo"] >= result["training"]["flops"]["guided"] > 0
    assert list(result["recovered"]) == ["teacher", "try_again", "leak"]
    assert list(result["span_f1"]) == ["start", "grpo", "guided"]
    scored = [row["id"] for path in tmp_path.rglob("predictions.jsonl") for row in load(path)]
    assert len(scored) >= 18 and all(name.startswith("validation") for name in scored)
    assert pilot(**cold_start)[1] == result
    assert sopo("report", tmp_path / "pilot", "--out", tmp_path / "report.html")[0] == 0


def test_more_minutes_try_more_hints_and_take_more_steps(pilot, monkeypatch):
    first = pilot()[1]
    monkeypatch.setattr(Runner, "span_f1", lambda runner: float(runner.spent().steps > 3))  # ends the race
    later = pilot(minutes=60)[1]
    assert (first["hints"]["groups"], later["hints"]["groups"]) == (4, 10)
    assert later["training"]["flops"]["grpo"] >= later["training"]["flops"]["guided"]
    assert later["training"]["steps"]["guided"] > 1


def test_an_interrupted_pilot_resumes_and_other_settings_are_refused(pilot, tmp_path, monkeypatch):
    record_step = RunFolder.record_step
    with monkeypatch.context() as patch:
        patch.setattr(
            RunFolder, "record_step", lambda *a: (record_step(*a), signal.raise_signal(signal.SIGTERM))
        )
        assert pilot()[0] == 130
    hints = load(tmp_path / "pilot/start/hints.jsonl")
    code, _, errors = pilot(teacher__style="question")
    assert (code, "holds another run" in errors) == (2, True)
    code, result, _ = pilot()
    assert (code, result["training"]["steps"]["guided"]) == (0, 1)
    assert load(tmp_path / "pilot/start/hints.jsonl") == hints


def test_a_pilot_needs_a_teacher_and_a_folder_of_its_own(pilot, tmp_path):
    code, _, errors = pilot(train__method="grpo")
    assert (code, "has no teacher" in errors) == (2, True)
    code, _, errors = pilot(
        teacher__backend="openai", teacher__model="m", teacher__base_url="http://127.0.0.1:9"
    )
    assert (code, "teacher.active_parameters" in errors) == (2, True)
    (tmp_path / "pilot").mkdir()
    (tmp_path / "pilot/notes.txt").touch()
    assert (pilot()[0], [path.name for path in (tmp_path / "pilot").iterdir()]) == (2, ["notes.txt"])


@pytest.mark.slow
def test_two_ranks_find_what_one_does(pilot, guesser, tmp_path):
    words = ["-m", "sopo", "pilot", guesser, "--out", tmp_path / "two", "--minutes", 0.001, "--json"]
    two = launch(*words, ranks=2)
    assert two.returncode == 0, two.stderr
    ours, theirs = pilot()[1], json.loads(two.stdout.splitlines()[-1])
    assert (theirs["hints"], theirs["training"]["flops"]) == (ours["hints"], ours["training"]["flops"])
