import io
import json
import subprocess
import sys
import time
from unittest.mock import ANY

import pytest

from tests.detect.conftest import judge
from tests.support.endpoint import HANG, completion
from tests.support.examples import CONTEXT, RESPONSE, load, save


def logs(count):
    """Every fourth response has a wrong number."""
    return [
        {
            "id": f"r{n}",
            "contexts": [f"It is {n}."],
            "answer": f"It is {n + (n % 4 == 0)}.",
            "app": "ab"[n % 2],
        }
        for n in range(count)
    ]


@pytest.fixture
def paths(tmp_path):
    return save(tmp_path / "logs.jsonl", logs(8)), tmp_path / "out.jsonl"


def test_a_file_gives_a_line_for_each_row_and_a_rate_by_column(detect, paths):
    source, out = paths
    code, output, _ = detect(source, "--out", out, "--by", "app", "--json")
    rows, summary = load(out), json.loads(output)
    assert (code, [row["id"] for row in rows]) == (0, [f"r{n}" for n in range(8)])
    assert rows[4]["spans"] == [{"start": 6, "end": 7, "text": "5", "agreement": 1.0, "evidence": ANY}]
    assert (summary["rate"], [group["rate"] for group in summary["groups"].values()]) == (0.25, [0.5, 0])
    assert sorted(path.name for path in out.parent.glob("out*")) == ["out.jsonl"]


def test_standard_input_gives_lines_alone_on_standard_output(detect, monkeypatch):
    text = f"question,answer,contexts\nWhen?,{RESPONSE},{CONTEXT}\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    code, output, errors = detect("-")
    assert (code, json.loads(output)["id"], json.loads(output)["status"]) == (0, "1", "hallucinated")
    assert "Flag rate" in errors


def test_one_example_is_coloured_and_cannot_drive_the_terminal(detect, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    code, output, _ = detect("--context", CONTEXT, "--response", "[b]In 1987.\x1b[H")
    assert code == 0
    assert "[b]In \x1b[1;4;31m1987\x1b[0m.\\x1b[H" in output


@pytest.mark.parametrize(("most", "expected"), [("0.25", 0), ("0.24", 3)])
def test_the_gate_fails_above_its_rate(detect, paths, most, expected):
    assert detect(paths[0], "--fail-above", most)[0] == expected


def test_bad_rows_keep_their_place_and_fail_the_gate(detect, paths):
    source, out = paths
    first, second, *_ = source.read_bytes().splitlines()
    empty = json.dumps({"id": "e", "contexts": [], "answer": "It is."}).encode()
    source.write_bytes(b"\n".join([first[:20], second, b"[1]", empty, first.replace(b"It is 1", b"\xff")]))
    source.write_bytes(source.read_bytes().replace(b'"b"', '"é"'.encode()))
    code, _, errors = detect(source, "--out", out, "--fail-above", "1")
    assert [(row["id"], row["failure"]) for row in load(out)] == [
        *[("row-1", "input"), ("r1", None), ("row-3", "input"), ("e", "no_context"), ("r0", "input")]
    ]
    assert code == 1
    assert "4 failed" in errors
    assert "logs.jsonl, line 1" in errors


@pytest.mark.slow
def test_a_killed_run_does_only_what_is_missing(detect, endpoint, tmp_path):
    rows = logs(100)
    rows[7]["answer"] = "x" * 1_000_001
    source, out = save(tmp_path / "logs.jsonl", rows), tmp_path / "out.jsonl"

    def number(request):
        return int(request["messages"][-1]["content"].split()[3].strip("."))

    endpoint.answer = lambda request: (
        HANG if number(request) == 20 or number(request) >= 60 else judge(request)
    )
    words = [
        sys.executable,
        "-m",
        "sopo",
        "detect",
        source,
        "--out",
        out,
        "--concurrency",
        "4",
        *detect.flags,
    ]
    with subprocess.Popen(words) as process:
        while len(endpoint.requests) < 62:  # all four workers now wait
            assert process.poll() is None
            time.sleep(0.02)
        assert "in use" in detect(source, "--out", out)[2]
        process.kill()
    assert len(load(out)) == 20  # the next 39 wait behind the stalled row
    with out.open("a") as file:
        file.write('{"format_version": 1, "ro')

    endpoint.requests.clear()
    endpoint.answer = lambda request: 408 if number(request) == 20 else judge(request)
    code, _, errors = detect(source, "--out", out)
    assert set(map(number, endpoint.requests)) == {20, *range(60, 100)}
    assert [row["id"] for row in load(out)] == [row["id"] for row in rows]
    assert (code, "2 failed" in errors) == (1, True)

    endpoint.requests.clear()
    endpoint.answer = judge
    assert "1 failed" in detect(source, "--out", out)[2]
    assert list(map(number, endpoint.requests)) == [20]


def test_a_grown_log_pays_only_for_its_new_rows(detect, endpoint, paths):
    source, out = paths
    detect(source, "--out", out)
    assert detect(save(source, logs(11)), "--out", out)[0] == 0
    assert (len(endpoint.requests), len(load(out))) == (11, 11)


def test_a_cut_off_answer_is_asked_again_under_a_higher_limit(detect, endpoint, paths):
    source, out = paths
    endpoint.script = [completion("Let me think", "length")]
    assert detect(source, "--out", out, "--max-tokens", "3")[0] == 1
    assert (detect(source, "--out", out)[0], len(endpoint.requests)) == (0, 9)


def test_earlier_results_are_never_lost(detect, endpoint, paths, tmp_path):
    source, out = paths
    endpoint.script = [400]
    detect(source, "--out", out)
    before, other = out.read_bytes(), save(tmp_path / "other.jsonl", logs(20)[10:])
    endpoint.answer = lambda request: 401
    for words, code, cause in [
        ([source, "--out", out], 1, "401"),
        ([source, "--out", out, "--samples", "2"], 2, "another model or settings"),
        ([other, "--out", out], 2, "input lacks"),
        ([source, "--out", other], 2, "other.jsonl, line 1"),
        ([source, "--out", source], 2, "is the input"),
    ]:
        found = detect(*words)
        assert (found[0], cause in found[2]) == (code, True)
    assert (out.read_bytes(), len(load(other)), len(load(source))) == (before, 10, 8)
    assert not [*tmp_path.glob("*.journal*"), *tmp_path.glob("*.partial")]


@pytest.mark.slow
def test_a_dead_endpoint_stops_the_batch_and_bad_rows_do_not(detect, endpoint, tmp_path):
    source, out = save(tmp_path / "logs.jsonl", logs(70)), tmp_path / "out.jsonl"
    endpoint.answer = lambda request: 400
    code, _, errors = detect(source, "--out", out, "--concurrency", "1")
    assert (code, "trivial row" in errors, len(endpoint.requests)) == (1, True, 33)
    endpoint.answer = lambda request: 413
    assert "--max-tokens leaves no room" in detect(source, "--out", out)[2]
    endpoint.answer = lambda request: 400 if "It is" in str(request) else judge(request)
    assert "70 failed" in detect(source, "--out", out)[2]
    assert len(load(out)) == 70


def test_the_results_can_be_scored(detect, sopo, tmp_path):
    row = {"id": 1, "context": CONTEXT, "response": RESPONSE, "spans": [[21, 25]]}
    source, out = save(tmp_path / "labelled.jsonl", [row]), tmp_path / "out.jsonl"
    detect(source, "--out", out)
    assert json.loads(sopo("score", out, "--data", source, "--json")[1])["span"]["f1"] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--by", "team"], "no column `team`"),
        (["--map", "reply=answer"], "NAME is one of"),
        (["--out", "out.xlsx"], "JSON Lines"),
        (["--labels", "labels.csv"], ".jsonl"),
        (["--out", "same.jsonl", "--labels", "same.jsonl"], "written twice"),
        (["--report", "report.txt"], ".html"),
        (["--response", "answer"], "use --map"),
    ],
)
def test_unusable_input_exits_with_2_before_any_request(detect, endpoint, paths, words, cause):
    code, _, errors = detect(paths[0], *words)
    assert (code, cause in errors, endpoint.requests) == (2, True, [])


VERSION_1 = """{"format_version": 1, "row": 1, "id": "a", "status": "hallucinated", "spans": [{"start": 3,
"end": 7, "text": "1987", "agreement": 1.0}], "unlocated": [], "ambiguous": [], "reasoning": "", "windows": 1,
"failure": null, "error": null, "fingerprint": "525190f7-2a141a8a174ac0a3e0074ea5"}"""


def test_results_of_format_version_1_resume(detect, endpoint, tmp_path):
    source = save(tmp_path / "logs.jsonl", [{"id": "a", "context": "In 1978.", "response": "In 1987."}])
    out = save(tmp_path / "out.jsonl", [json.loads(VERSION_1)])
    assert (detect(source, "--out", out)[0], endpoint.requests) == (0, [])
    added = {"source_id": ANY, "position": 1, "total": 1, "made_from": ANY, "made_by": ANY}
    assert load(out) == [json.loads(VERSION_1) | added]


def test_each_by_counts(detect, tmp_path):
    rows = [row | {"day": n // 4} for n, row in enumerate(logs(8))]
    groups = json.loads(
        detect(
            save(tmp_path / "a.jsonl", rows), "--by", "app", "--by", "day", "--json", "--out", tmp_path / "o"
        )[1]
    )["groups"]
    assert {name: group["rate"] for name, group in groups.items()} == {
        "a / 0": 0.5,
        "a / 1": 0.5,
        "b / 0": 0,
        "b / 1": 0,
    }


def test_rows_that_share_a_context_and_a_verdict_count_as_one(detect, tmp_path):
    def interval(rows):
        return json.loads(
            detect(
                save(tmp_path / f"{len(rows)}.jsonl", rows), "--json", "--out", tmp_path / f"o{len(rows)}"
            )[1]
        )["interval"]

    assert interval(logs(8)) == pytest.approx([0.0715, 0.5907], abs=1e-4)  # Wilson's, for 2 of 8
    assert interval(logs(8) * 5) == pytest.approx([0.0715, 0.5907], abs=1e-4)


@pytest.mark.parametrize(("flag", "suffix"), [("--out", ".jsonl"), ("--report", ".html")])
def test_a_place_that_cannot_be_written_is_refused_before_any_request(detect, endpoint, paths, flag, suffix):
    code, _, errors = detect(paths[0], flag, f"/proc/checked{suffix}")
    assert (code, "/proc/checked" in errors, endpoint.requests) == (2, True, [])
