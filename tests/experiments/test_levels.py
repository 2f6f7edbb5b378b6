import pytest

from sopo import InputError, load_examples
from sopo.config_files import load_config, write_config
from sopo.core.files import write_record
from sopo.eval.predictions import read_predictions
from sopo.experiments.accounts import running_costs
from sopo.experiments.comparison import compare
from sopo.experiments.levels import level_costs, level_table, own_level
from sopo.experiments.systems import Scored, find_systems
from tests.support.examples import row, save


@pytest.fixture
def make_run(tmp_path):
    def make(name, seed, scores, cold_start="shared", **settings):
        """One validation before the first step and one after each. A step costs 10, or 20 as computed."""
        folder = tmp_path / name / f"seed-{seed}"
        write_record(folder / "run.json", {"identity": {}})
        write_config(folder / "config.toml", load_config("demo", {"seed": seed, **settings}))
        versioned = {"format_version": 1}
        step = versioned | {"flops": 10, "flops_computed": 20, "hints": 4 * seed, "recovered": 1 / seed}
        save(folder / "metrics.jsonl", [step | {"step": n} for n in range(1, len(scores))])
        save(
            folder / "validation.jsonl",
            [versioned | {"step": n, "span": {"f1": f}} for n, f in enumerate(scores)],
        )
        (folder / "sft").mkdir()
        (folder / "model").mkdir()
        limits = {"stop_at_f1": level} if (level := settings.get("train.stop_at_f1")) else {}
        write_record(folder / "summary.json", {"steps": 40, "limits": limits})
        save(folder / "sft/metrics.jsonl", [versioned | {"name": cold_start}])

    return make


def table_of(tmp_path, *names):
    table = level_table(level_costs(find_systems([f"{name}={tmp_path / name}" for name in names]), 0.9))
    return [dict(zip(table.header, cells, strict=True)) for cells in table.rows]


def test_a_run_that_never_gets_there_is_dearer_than_any_that_does(make_run, tmp_path):
    for seed, scores in enumerate([[0, 0.5], [0, 0, 0, 0, 0.9], [0, 0, 0.95, 0.2, 1]], 1):
        make_run("slow", seed, scores)
        make_run("fast", seed, [0, 0.9])
    slow, fast = table_of(tmp_path, "slow", "fast")
    keys = (
        "reached",
        "steps by seed",
        "median steps",
        "median FLOPs",
        "median computed",
        "ratio",
        "cheaper in",
    )
    assert [slow[key] for key in keys] == ["2 of 3", ">1, 4, 2", "4", "40", "80", "1.000", "-"]
    assert [fast[key] for key in keys] == ["3 of 3", "1, 1, 1", "1", "10", "20", "0.250", "3 of 3"]
    assert fast["recovered %"] == "50.00"  # 12 of 24 hints


def test_a_median_that_is_not_reached_is_only_a_bound(make_run, tmp_path):
    for seed in (1, 2):
        make_run("never", seed, [0] * 6)
        make_run("fast", seed, [0, 1])
    never, fast = table_of(tmp_path, "never", "fast")
    assert (never["median FLOPs"], never["ratio"], fast["ratio"]) == (">50", "-", "<0.200")
    assert [table_of(tmp_path, "fast", "never")[1][key] for key in ("ratio", "cheaper in")] == [
        ">5.000",
        "0 of 2",
    ]


def test_a_run_that_is_going_or_was_stopped_lower_is_no_failure(make_run, tmp_path):
    make_run("done", 1, [0, 1])
    make_run("going", 1, [0, 0.5])
    (tmp_path / "going/seed-1/summary.json").unlink()
    assert [line["system"] for line in table_of(tmp_path, "done", "going")] == ["done"]
    make_run("stopped", 1, [0, 0.85], **{"train.stop_at_f1": 0.8})
    with pytest.raises(InputError, match=r"stopped at 0\.8"):
        table_of(tmp_path, "stopped")


def test_a_served_teacher_of_unknown_size_is_not_free(make_run, tmp_path):
    served = {"teacher.backend": "openai", "teacher.model": "m", "teacher.base_url": "http://127.0.0.1:1/v1"}
    make_run("sized", 1, [0, 1], **served, **{"teacher.active_parameters": 3e9})
    make_run("unsized", 1, [0, 1], **served)
    sized, unsized = table_of(tmp_path, "sized", "unsized")
    assert (sized["median FLOPs"], unsized["median FLOPs"], unsized["ratio"]) == ("10", "-", "-")
    assert unsized["median steps"] == "1"
    systems = find_systems([str(tmp_path / name) for name in ("sized", "unsized")])
    assert [running_costs(system.runs[0]).get("flops") for system in systems] == [[10], None]


def test_the_level_defaults_to_the_one_that_the_runs_stop_at(make_run, tmp_path):
    for name, level in (("a", 0.8), ("b", 0.0), ("c", 0.7)):
        make_run(name, 1, [0, 1], **{"train.stop_at_f1": level})
    a, b, c = find_systems([str(tmp_path / name) for name in "abc"])
    assert (own_level([a, b]), own_level([b]), own_level([a, c])) == (0.8, None, None)


@pytest.mark.parametrize(("cold_start", "is_paired"), [("shared", True), ("its own", False)])
def test_seeds_are_paired_only_if_they_share_a_cold_start(make_run, tmp_path, cold_start, is_paired):
    """The seed moves a score far more than the method does, and the method gains in every seed."""
    examples = load_examples(
        str(save(tmp_path / "data.jsonl", [row(str(i), source_id=i) for i in range(200)]))
    )

    def finding(count):
        answers = [{"id": str(i), "spans": [[21, 25]] * (i < count)} for i in range(200)]
        return read_predictions(save(tmp_path / "answers.jsonl", answers), examples, partial=False)[0]

    for seed in (1, 2, 3):
        make_run("old", seed, [0, 1])
        make_run("new", seed, [0, 1], cold_start)
    old, new = find_systems([str(tmp_path / "old"), str(tmp_path / "new")])
    new.members.reverse()
    answers = [list(map(finding, counts)) for counts in ((60, 100, 140), (170, 125, 80))]
    gap = compare([old, new], Scored(examples, "test", "span_f1", answers))["systems"][1]["difference"]
    assert (gap["paired_seeds"], gap["low"] > 0) == (is_paired, is_paired)
    assert gap["value"] == pytest.approx(0.1027, abs=1e-3)
