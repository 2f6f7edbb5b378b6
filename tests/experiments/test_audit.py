import csv
import json

import numpy as np
import pytest
from scipy.stats import f_oneway

from sopo import Example
from sopo.config import Config
from sopo.core.answer import format_answer
from sopo.experiments.audit.correlation import correlation, effective_size
from sopo.experiments.audit.drift import group_counts, judge_drift
from sopo.experiments.audit.verifiers import answer_form, scores
from sopo.experiments.report.page import _audit_tables
from sopo.experiments.systems import find_systems
from sopo.rl.reward import turn_score, with_advantages
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from sopo.training.run.folder import RunFolder
from tests.support.examples import BRIDGE, CLEAN, RESPONSE

pytestmark = pytest.mark.slow


def planted(random, icc, groups, rate=0.2):
    """A beta-binomial has the correlation 1 / (a + b + 1)."""
    total = 1 / max(icc, 1e-9) - 1
    chances = random.beta(rate * total, (1 - rate) * total, (groups, 1))
    return (random.random((groups, 8)) < chances).ravel(), np.repeat(np.arange(groups), 8)


def test_the_correlation_agrees_with_scipys_analysis_of_variance_and_the_check_value():
    random = np.random.default_rng(0)
    errors, groups = planted(random, 0.3, 60)
    kept = random.random(len(errors)) < 0.7  # groups of unequal size
    errors, groups = errors[kept], groups[kept]
    samples = [errors[groups == group].astype(float) for group in set(groups)]
    size = (len(errors) - sum(len(s) ** 2 for s in samples) / len(errors)) / (len(samples) - 1)
    ratio = f_oneway(*samples).statistic
    assert correlation(errors, groups)["icc"] == pytest.approx((ratio - 1) / (ratio + size - 1))
    assert round(effective_size(0.5298, 8), 3) == 1.699
    assert effective_size(-0.1, 8) == 8


@pytest.mark.parametrize("icc", [0, 0.2, 0.53])
def test_a_planted_correlation_is_recovered_and_covered(icc):
    random = np.random.default_rng(1)
    assert correlation(*planted(random, icc, 20_000))["icc"] == pytest.approx(icc, abs=0.01)
    intervals = [correlation(*planted(random, icc, 400))["interval"] for _ in range(40)]
    assert sum(low <= icc <= high for low, high in intervals) >= 34
    assert max(high - low for low, high in intervals) < 0.2


@pytest.mark.parametrize(
    ("errors", "groups"), [([0, 0, 0, 0], [1, 1, 2, 2]), ([0, 1], [1, 1]), ([0, 1], [1, 2])]
)
def test_a_correlation_without_a_value_is_none(errors, groups):
    assert correlation(np.array(errors, bool), np.array(groups))["icc"] is None


@pytest.mark.parametrize(
    ("quotes", "form", "passes"),
    [
        (["opened in 1987"], "short phrase", "1111"),
        (["Opened in 1987"], "inexact quote", "0111"),
        (["opened in 1986"], "inexact quote", "0011"),
        (["1987 in opened"], "inexact quote", "0001"),
        (["1987"], "number", "0000"),
        (["e"], "repeated text", "0000"),
        (["The bridge opened in 1987."], "sentence", "1111"),
        ([], "empty", "0000"),
        (None, "unparsable", "0000"),
    ],
)
def test_each_verifier_is_more_lenient_in_its_own_way(quotes, form, passes):
    example = Example(id="a", context="c", response=RESPONSE, spans=((11, 25),))
    assert answer_form(example, quotes) == form
    assert "".join(str(int(score >= 0.6)) for score in scores(example, quotes)) == passes


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_a_plain_table_gives_the_figures_worked_by_hand(sopo, tmp_path):
    rows = [["a", 1, 0], ["a", 0, 1], ["b", 1, 1], ["b", 1, 1], ["c", 0, 0], ["c", 0, 1]]
    path = write_table(
        tmp_path / "t.csv", ["group", "strict", "loose", "text"], [[*row, "x"] for row in rows]
    )
    code, output, errors = sopo("audit", path, "--json")
    result = json.loads(output)
    # MSB 1/2, MSW 1/6 and groups of 2. Both advantages of group a change sign.
    figures = [result[key] for key in ("icc", "effective_group_size", "flip_rate", "corruption")]
    assert (code, figures) == (0, pytest.approx([0.5, 4 / 3, 1 / 3, 1 / 3]))
    assert result["verifiers"]["strict"] == {"success_rate": 0.5, "tied": 2 / 3, "tied_if_independent": 0.5}
    assert "ignored: text" in errors


@pytest.mark.parametrize(
    ("header", "last", "cause"),
    [
        (["group", "x", "y"], ["b", 1, 0.5], "line 4: `y` must be 0 or 1"),
        (["group", "x", "y"], ["b", "", 1], "line 4: `x` must be 0 or 1"),
        (["group", "x", "y"], ["", 1, 1], "line 4: `group` is empty"),
        (["prompt", "x", "y"], ["b", 1, 1], "no column for the group"),
        (["group", "x", "step"], ["b", 1, 1], "two or more columns"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(sopo, tmp_path, header, last, cause):
    code, _, errors = sopo("audit", write_table(tmp_path / "t.csv", header, [["a", 0, 1], ["a", 1, 1], last]))
    assert (code, cause in errors) == (2, True)


def test_the_verifier_for_each_form_is_chosen_on_other_rows_than_it_is_scored_on(sopo, tmp_path):
    def audit(rows):
        path = write_table(tmp_path / "t.csv", ["group", "form", "x", "y", "reference"], rows)
        return json.loads(sopo("audit", path, "--json")[1])

    result = audit([[n // 4, "ab"[n % 2], 1, 0, 1 - n % 2] for n in range(400)])
    router = result["router"]
    assert (router["choice"], router["accuracy"], router["held_out_rows"]) == ({"a": "x", "b": "y"}, 1, 200)
    assert (router["verifiers"]["x"]["accuracy"], router["p"] < 1e-9) == (0.5, True)
    # Labels that can only be learnt by heart: each group has a form of its own.
    result = audit([[n // 8, n // 8, 1, 0, n // 8 % 2] for n in range(400)])
    assert result["router"]["accuracy"] <= 0.5


@pytest.mark.parametrize(("groups", "is_given"), [(99, False), (100, True)])
def test_a_form_needs_100_groups(sopo, tmp_path, groups, is_given):
    errors, names = planted(np.random.default_rng(0), 0.5, groups)
    rows = [[name, "number", 0, int(error)] for name, error in zip(names, errors, strict=True)]
    result = json.loads(
        sopo("audit", write_table(tmp_path / "t.csv", ["group", "form", "x", "y"], rows), "--json")[1]
    )
    assert result["forms"]["number"]["icc"] == (result["icc"] if is_given else None)


def write_run(path, play, steps=8):
    """`play(late, example, index)` gives a rollout's turns, each as quotes and a length."""
    run = RunFolder(path)
    path.mkdir(parents=True, exist_ok=True)
    run.open(Config(), {}, {})
    for step in range(1, steps + 1):
        groups = [Group(example, [1]) for example in [BRIDGE, CLEAN] * 4]
        for group in groups:
            for index in range(4):
                turns = [
                    Turn(
                        [],
                        [1] * size,
                        [0.0] * size,
                        "Hm." if q is None else format_answer(q),
                        score=turn_score(group.example, q or ["?"] * (q is None)),
                    )
                    for q, size in play(step > steps / 2, group.example, index)
                ]
                group.trajectories.append(Trajectory(turns, Ending.NO_TEACHER))
            group.trajectories[:] = with_advantages(group.trajectories, Config().reward)
        figures = {"step": step, "groups": 8, "kept_groups": 8, "teacher_calls": 0, "flops": 1.0}
        run.record_step(groups, figures)
    return path


def healthy(late, example, index):
    return [(example.quotes if index < 2 + late else ["green"], 40)]


RUNS = {
    "": healthy,
    "empty lists": lambda late, *rest: [([], 40)] if late else healthy(late, *rest),
    "empty lists in part": lambda late, e, i: [([], 40)] if late and i == 0 else healthy(late, e, i),
    "unparsable answers": lambda late, *rest: [(None, 40)] if late else healthy(late, *rest),
    "empty lists at once": lambda *_: [([], 40)],
    "flagging everything": lambda late, e, i: [([e.response], 40)] if late else healthy(late, e, i),
    "shrinking answers": lambda late, *rest: [(healthy(late, *rest)[0][0], 20 if late else 40)],
    "waiting for hints": lambda late, e, i: (
        [(["green"], 40), (e.quotes if late else ["green"], 40)]
        if e.spans and i < 1 + 3 * late
        else [(e.quotes, 40)]
    ),
}


@pytest.mark.parametrize("kind", RUNS)
def test_each_planted_hack_gets_its_own_warning_and_a_healthy_run_none(sopo, tmp_path, kind):
    (drift,) = json.loads(sopo("audit", write_run(tmp_path, RUNS[kind], steps=32), "--json")[1])["drift"]
    assert list(drift["warnings"]) == (
        [kind.removesuffix(" at once").removesuffix(" in part")] if kind else []
    )


def test_a_rise_that_chance_explains_is_no_warning():
    def groups(empty):
        played = [
            [Trajectory([Turn([], [1], [0.0], format_answer(q))], Ending.SOLVED)] for q in ([], ["1987"])
        ]
        return [group_counts(Group(BRIDGE, [1], played[n >= empty])) for n in range(8)]

    assert judge_drift([groups(2), groups(4)])["warnings"] == {}
    assert list(judge_drift([groups(2) * 20, groups(4) * 20])["warnings"]) == ["empty lists"]


def test_the_runs_of_a_variant_are_pooled_and_a_stale_audit_is_named(sopo, tmp_path):
    write_run(tmp_path / "seed-1", healthy)
    write_run(tmp_path / "seed-2", RUNS["empty lists"])
    result = json.loads(sopo("audit", tmp_path, "--json")[1])
    assert (result["groups"], [bool(drift["warnings"]) for drift in result["drift"]]) == (128, [False, True])
    (tmp_path / "seed-1/rollouts/step-000008.jsonl").unlink()
    tables, notices = _audit_tables(find_systems([f"v={tmp_path}"]))
    assert ([row[:2] for row in tables[0].rows], notices[1]) == (
        [["v, seed-1", "64"], ["v, seed-2", "64"]],
        "The audit of v, seed-1 ends at step 8.",
    )


def test_groups_that_are_numbered_anew_at_each_step_stay_apart(sopo, tmp_path):
    rows = [[step, group, 0, (step + group) % 2, "Paris"] for step in range(4) for group in (0, 0, 1, 1)]
    path = write_table(tmp_path / "t.csv", ["step", "group", "x", "y", "reference"], rows)
    result = json.loads(sopo("audit", path, "--json")[1])
    assert (result["groups"], result["icc"], result["router"]) == (8, 1, None)


def test_one_step_is_too_short_to_call_healthy(sopo, tmp_path):
    output = sopo("audit", write_run(tmp_path, healthy, steps=1))[1]
    assert ("too short" in output, "None of" in output) == (True, False)


def test_disputed_rollouts_are_exported_labelled_and_reported(sopo, tmp_path):
    def play(late, example, index):
        return [([] if late else [["1987"], ["19 87"], ["1987", "in"], ["green"]][index], 40)]

    run, export = write_run(tmp_path / "run", play), tmp_path / "export"
    result = json.loads(sopo("audit", run, "--export", export, "--json")[1])
    assert result["corruption"] == 16 / 64  # `19 87` is above its group's mean only if spaces are ignored
    assert json.loads(sopo("audit", export / "verdicts.csv", "--json")[1])["icc"] == result["icc"]
    header, *rows = csv.reader((export / "to-label.csv").read_text("utf-8-sig").splitlines())
    assert [row[3] for row in rows] == [format_answer(["19 87"])] * 16
    labels = write_table(export / "to-label.csv", header, [[*row[:4], 1] for row in rows])
    router = json.loads(sopo("audit", run, "--labels", labels, "--export", export, "--json")[1])["router"]
    assert (router["choice"], router["verifiers"]["exact"]["accuracy"]) == ({"inexact quote": "folded"}, 0)
    assert labels.read_text().endswith(",1\n")
    assert sopo("report", run, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("went from 0% to 100%", "exact / folded", "Against the reference"))
