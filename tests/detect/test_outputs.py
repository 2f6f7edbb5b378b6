import errno
import json
from pathlib import Path

import pytest

from tests.detect.test_command import logs
from tests.support.examples import load, row, save


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_rerun_keeps_a_link_and_private_permissions(detect, tmp_path, name):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store" / name, tmp_path / name
    link.symlink_to(target)
    assert detect(save(tmp_path / "logs.jsonl", [row("first"), row("second")]), "--out", link)[0] == 0
    target.chmod(0o600)
    assert detect(save(tmp_path / "logs.jsonl", [row("first"), row("third")]), "--out", link)[0] == 0
    assert (link.is_symlink(), "third" in target.read_text(), target.stat().st_mode & 0o777) == (
        True,
        True,
        0o600,
    )


def test_a_report_replaces_only_a_page_of_ours(detect, tmp_path):
    words = [save(tmp_path / "logs.jsonl", [row()]), "--report", tmp_path / "index.html"]
    assert [detect(*words)[0] for _ in range(2)] == [0, 0]
    (tmp_path / "index.html").write_text("<title>My site</title>")
    assert (detect(*words)[0], (tmp_path / "index.html").read_text()) == (2, "<title>My site</title>")


def test_a_public_address_needs_a_key(sopo, monkeypatch):
    monkeypatch.delenv("SOPO_API_KEY", raising=False)
    monkeypatch.setattr("sopo.cli.checking.serve._bind", lambda *_: pytest.fail("it began to listen"))
    code, _, errors = sopo("serve", "--model", "word-overlap", "--host", "0.0.0.0")
    assert (code, "SOPO_API_KEY" in errors) == (2, True)


def test_a_json_result_is_json_and_resumes(detect, endpoint, tmp_path):
    out = tmp_path / "res.json"
    for count in (1, 6):
        assert detect(save(tmp_path / "logs.jsonl", logs(count)), "--out", out)[0] == 0
        assert [line["id"] for line in json.loads(out.read_text())] == [f"r{n}" for n in range(count)]
    save(out, json.loads(out.read_text()))  # as JSON Lines, which earlier releases wrote there
    assert detect(tmp_path / "logs.jsonl", "--out", out)[0] == 0
    assert (len(json.loads(out.read_text())), len(endpoint.requests)) == (6, 6)


def test_a_sample_of_a_grown_log_resumes_and_no_row_is_paid_for_twice(detect, endpoint, tmp_path):
    source, out = tmp_path / "logs.jsonl", tmp_path / "out.jsonl"
    assert detect(save(source, logs(40)), "--sample", 10, "--out", out)[0] == 0
    first = {line["id"] for line in load(out)}
    assert detect(save(source, logs(80)), "--sample", 10, "--out", out)[0] == 0
    second = {line["id"] for line in load(out)}
    assert (len(second), len(endpoint.requests), second != first) == (10, len(first | second), True)
    assert (detect(source, "--sample", 5, "--out", out)[0], len(load(out))) == (2, 10)
    assert detect(save(tmp_path / "other.jsonl", logs(160)[80:]), "--sample", 10, "--out", out)[0] == 2
    assert (detect(source, "--out", out)[0], len(endpoint.requests)) == (0, 80)


@pytest.mark.parametrize("flag", ["--out", "--labels", "--report"])
def test_an_output_is_held_until_all_are_written(detect, tmp_path, monkeypatch, flag):
    names = {"--out": "out.csv", "--labels": "labels.jsonl", "--report": "review.html"}
    source, seconds, replace = save(tmp_path / "logs.jsonl", logs(3)), [], Path.replace

    def start_another(partial, target):
        if Path(target).name == names[flag] and not seconds:
            seconds.append(None)
            seconds.append(detect(source, flag, target))
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", start_another)
    assert detect(source, flag, tmp_path / names[flag])[0] == 0
    code, _, errors = seconds[1]
    assert (code, "in use" in errors) == (2, True)
    assert not list(tmp_path.glob(".*.lock"))


@pytest.mark.parametrize("has_run_before", [False, True])
@pytest.mark.parametrize("unwritten", ["out.csv", ".out.csv.sha256"])
def test_a_sheet_resumes_after_the_disk_was_full(detect, tmp_path, monkeypatch, unwritten, has_run_before):
    source, out, replace = tmp_path / "logs.jsonl", tmp_path / "out.csv", Path.replace

    def fill_up(partial, target):
        if Path(target).name == unwritten:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(partial, target)

    if has_run_before:
        detect(save(source, logs(2)), "--out", out)
    with monkeypatch.context() as full:
        full.setattr(Path, "replace", fill_up)
        assert detect(save(source, logs(3)), "--out", out)[0] == 1
    assert (detect(source, "--out", out)[0], len(out.read_text().splitlines())) == (0, 4)
