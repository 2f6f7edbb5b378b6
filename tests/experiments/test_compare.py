import json
import shutil

import pytest

from sopo.config_files import load_config, write_config
from sopo.core.files import write_record
from tests.support.examples import load, row, save


@pytest.fixture
def files(tmp_path):
    """Forty rows, and detectors that find the span of the first `n`."""
    data = save(tmp_path / "data.jsonl", [row(str(i), source_id=i // 2) for i in range(40)])

    def detector(n, rows=40):
        answers = [{"id": str(i), "spans": [[21, 25]] * (i < n), "tokens": n} for i in range(rows)]
        return f"finds {n}={save(tmp_path / f'{n}.jsonl', answers)}"

    return data, detector


def test_each_system_is_compared_with_the_first(sopo, files, tmp_path):
    data, detector = files
    options = ["--data", data, "--json", "--export", tmp_path / "tables"]
    result = json.loads(sopo("compare", detector(10), detector(12), detector(40), *options)[1])
    first, near, far = result["systems"]
    assert (result["n"], result["units"], first["difference"]) == (40, 20, None)
    assert (first["value"], first["flag_rate"], first["tokens"]) == (0.4, 0.25, 10)
    assert near["difference"]["low"] == 0 and near["difference"]["p_holm"] > 0.5
    assert (
        far["difference"]["low"] > 0.3 and far["difference"]["p_holm"] == 2 * far["difference"]["p"] < 0.001
    )
    assert "finds 40,1,100.00" in (tmp_path / "tables" / "scores.csv").read_text()


def test_a_pattern_stands_for_the_seeds_that_it_matches(sopo, files, tmp_path):
    data, detector = files
    detector(10), detector(12), detector(40)
    command = ["compare", "word-overlap", "--data", data, "--json"]
    seeds = json.loads(sopo(*command[:2], f"ours={tmp_path}/1?.jsonl", *command[2:])[1])["systems"][1]
    assert seeds["value"] == pytest.approx((20 / 50 + 24 / 52) / 2)
    code, _, errors = sopo(*command[:2], f"{tmp_path}/3**.jsonl", *command[2:])
    assert (code, "3**.jsonl" in errors) == (2, True)


def test_missing_rows_need_partial_and_hard_rows_are_those_always_failed(sopo, files):
    data, detector = files
    command = ["compare", detector(30), detector(20, 36), "--data", data, "--json"]
    code, _, errors = sopo(*command)
    assert (code, "lacks 4 of 40 rows" in errors) == (2, True)
    result = json.loads(sopo(*command, "--partial", "--hard", detector(24))[1])
    assert (result["n"], [system["flag_rate"] for system in result["systems"]]) == (12, [0.5, 0])


def test_other_detectors_on_ragtruth(sopo, real_data):
    spans, cases = (
        real_data / "predictions" / f"{n}.jsonl"
        for n in ("modernbert_large_spans", "lettucedetect_large_example_level")
    )
    options = ["--data", f"ragtruth:{real_data / 'ragtruth'}", "--json"]
    for systems, metric, values in [
        ((spans, "flag-everything"), "span_f1", [57.67, 7.82]),
        ((spans, cases), "case_f1", [79.5, 79.23]),
    ]:
        result = json.loads(sopo("compare", *systems, *options)[1])
        assert (result["metric"], result["n"], result["units"]) == (metric, 2700, 450)
        assert [round(100 * system["value"], 2) for system in result["systems"]] == values


def test_word_overlap_on_ragtruth_qa(sopo, real_data):
    options = ["--data", f"ragtruth:{real_data / 'ragtruth'}", "--tasks=QA", "--json"]
    assert round(json.loads(sopo("compare", "word-overlap", *options)[1])["systems"][0]["value"], 4) == 0.3757


def test_runs_need_no_data_flag_and_other_data_is_refused(sopo, train, files):
    run = train(train__steps=1)[2]
    result = json.loads(sopo("compare", run / "eval" / "base", run, "--json")[1])
    summary = json.loads((run / "summary.json").read_text())["span_f1"]
    assert [system["value"] for system in result["systems"]] == [summary["base"], summary["final"]]
    code, _, errors = sopo("compare", run, "--data", files[0])
    assert (code, "scored on other data" in errors) == (2, True)
    code, _, errors = sopo("compare", run, "--split", "validation")
    assert (code, "was scored on test" in errors) == (2, True)


def test_the_accounts_give_the_papers_figures(sopo, train, tmp_path):
    template = train(train__steps=1)[2]
    (line,) = load(template / "metrics.jsonl")
    for method, flops, hours, devices in [("grpo", 20.98e18, 286.08, 16), ("sopo", 24.95e18, 316.40, 20)]:
        run = shutil.copytree(template, tmp_path / method)
        settings = {"train.method": method, "train.steps": 632, "teacher.devices": 4}
        write_config(run / "config.toml", load_config(str(run / "config.toml"), settings))
        write_record(run / "summary.json", {"steps": 632, "model_step": 632})
        cost = {"devices": 16, "flops": flops / 632, "seconds": hours * 3600 / devices / 632}
        save(run / "metrics.jsonl", [line | cost | {"step": step} for step in range(1, 633)])
        scores = {520: 0.6, 530: 0.5, 560: 0.7, 632: 0.8}
        save(run / "validation.jsonl", [{"step": step, "span": {"f1": f1}} for step, f1 in scores.items()])
    (tmp_path / "sopo/checkpoints/best-000520").mkdir()
    grpo, ours = json.loads(sopo("compare", tmp_path / "grpo", tmp_path / "sopo", "--json")[1])["costs"]
    assert (ours["flops"], ours["device_hours"]) == pytest.approx((24.95e18, 316.40))
    assert [round(ours[f"{kind}_ratio"], 3) for kind in ("flops", "device_hours")] == [1.189, 1.106]
    assert ours["flops_matched"] == [
        {"step": 531, "model_step": 520, "model": str(tmp_path / "sopo/checkpoints/best-000520")}
    ]
    assert ours["device_hours_matched"] == [{"step": 571, "model_step": 560, "model": None}]
    assert grpo["flops_matched"][0]["step"] == 632
