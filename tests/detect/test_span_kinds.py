import csv
import json

import pytest
from fastapi.testclient import TestClient
from pyarrow import parquet

from sopo import DetectedSpan, Detection, Detector
from sopo.detect.checker import Checker, CheckOptions
from sopo.detect.combine import intersect, vote
from sopo.detect.server.app import ServerOptions, make_app
from tests.support.examples import load, save
from tests.support.kinds import IN_WORDS, KINDS, ROW, use_kinds_by_rule

CLEAN = ROW | {"id": "clean", "response": "The river is wide."}


@pytest.fixture
def predictor(monkeypatch):
    return use_kinds_by_rule(monkeypatch)


def kinds_in(row):
    return [(span["text"], span["kind"]) for span in row["spans"]]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def flagging(kind):
    return Detection(status="hallucinated", spans=(DetectedSpan(21, 25, "1987", kind=kind),))


@pytest.mark.parametrize("options", [{}, {"samples": 3}, {"window_characters": 200}])
def test_kinds_outlast_votes_and_windows_and_a_citation_stays_a_span_of_its_own(predictor, options):
    context = [*(f"Ferry {n} leaves at noon." for n in range(20)), *ROW["context"]]
    found = Detector("rule", **options).detect(context, f"<think>Hm.</think>{ROW['response']}")
    assert kinds_in(found.to_dict()) == KINDS
    assert (found.windows > 1) == ("window_characters" in options)


def test_most_samples_decide_the_kind():
    samples = [flagging(kind) for kind in ("contradicted", "unmentioned", "unmentioned")]
    assert vote(ROW["response"], samples, 0.5).spans[0].kind == "unmentioned"


@pytest.mark.parametrize(
    ("first", "kind"),
    [("Ferries leave at noon.", "unmentioned"), ("The bridge opened late.", "contradicted")],
)
def test_a_contradiction_counts_only_in_a_window_that_bears_on_the_sentence(first, kind):
    windows = [flagging("contradicted"), flagging("unmentioned")]
    assert intersect(ROW["response"], windows, [first, "The bridge opened early."]).spans[0].kind == kind


def test_the_terminal_says_each_kind_in_words(sopo, predictor):
    output = sopo("detect", "--model=rule", "--context", ROW["context"][0], "--response", ROW["response"])[1]
    for (text, _), words in zip(KINDS, IN_WORDS, strict=True):
        assert f": {text} ({words}, score 0.90)\n" in output


def test_lines_and_sheets_have_the_kinds_also_when_resumed(sopo, predictor, tmp_path):
    logs, out = save(tmp_path / "logs.jsonl", [CLEAN, ROW]), tmp_path / "out.csv"
    for _ in range(2):
        assert sopo("detect", logs, "--model=rule", "--out", out)[0] == 0
        assert kinds_in(load(tmp_path / "out.csv.jsonl")[1]) == KINDS
        assert [row["sopo_kinds"].splitlines() for row in read_csv(out)] == [[], IN_WORDS]
    assert len(predictor.examples) == 2

    sopo("detect", logs, "--model=rule", "--out", tmp_path / "out.parquet")
    assert parquet.read_table(tmp_path / "out.parquet")["sopo_kinds"][1].as_py().splitlines() == IN_WORDS


def test_a_detector_without_kinds_writes_none_and_clears_earlier_ones(detect, tmp_path):
    detect(save(tmp_path / "logs.jsonl", [ROW]), "--out", tmp_path / "out.csv")
    assert "sopo_kinds" not in read_csv(tmp_path / "out.csv")[0]
    assert "kind" not in load(tmp_path / "out.csv.jsonl")[0]["spans"][0]

    detect(save(tmp_path / "old.jsonl", [ROW | {"sopo_kinds": IN_WORDS[0]}]), "--out", tmp_path / "new.csv")
    assert read_csv(tmp_path / "new.csv")[0]["sopo_kinds"] == ""


def test_the_server_returns_the_kinds_and_lists_them_in_its_schema(predictor):
    client = TestClient(make_app(Checker(CheckOptions(model="rule")), ServerOptions()), "http://127.0.0.1")
    assert kinds_in(client.post("/detect", json=ROW).json()) == KINDS
    schema = client.get("/openapi.json").json()["components"]["schemas"]["DetectedSpan"]
    assert set(schema["properties"]["kind"]["anyOf"][0]["enum"]) == {kind for _, kind in KINDS}
    assert "kind" not in schema["required"]


def test_an_evaluation_stores_the_kinds_and_can_be_scored_again(sopo, predictor, tmp_path):
    data = save(tmp_path / "rows.jsonl", [ROW | {"spans": [[21, 28], [36, 40]]}])
    assert sopo("eval", "--model=rule", "--data", data, "--out", tmp_path / "eval")[0] == 0
    stored = tmp_path / "eval/predictions.jsonl"
    assert kinds_in(load(stored)[0]) == KINDS
    assert json.loads(sopo("score", stored, "--data", data, "--json")[1])["span"]["f1"] == 1
