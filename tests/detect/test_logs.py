import io
import json

import pytest

from sopo import load_examples
from tests.detect.test_command import logs
from tests.support.endpoint import completion
from tests.support.examples import load, save

PASSAGES = ["It opened in 1978.", "It is green."]


def nameless(count, start=0):
    return [{"contexts": PASSAGES, "answer": f"🙂 In {1978 + n}."} for n in range(start, start + count)]


def test_two_files_become_labels_that_prepare_reads(sopo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong = "Purple elephants danced across frozen volcanoes."
    for name in "ab":
        rows = [{"contexts": [f"{name}{n}", *PASSAGES], "answer": f"It is green. {wrong}"} for n in range(10)]
        save(tmp_path / f"{name}.jsonl", rows)
    assert sopo("detect", "a.jsonl", "b.jsonl", "--model", "word-overlap", "--labels", "l.jsonl")[0] == 0
    assert sopo("prepare", "l.jsonl")[0] == 0
    examples, first = load_examples("l.jsonl"), load(tmp_path / "l.jsonl")[0]
    assert [example.id for example in examples[9:11]] == ["a.jsonl:10", "b.jsonl:1"]
    assert {tuple(example.quotes) for example in examples} == {(wrong,)}
    assert (first["labelled_by"], first["context"]) == ("model:word-overlap", ["a0", *PASSAGES])
    save(tmp_path / "later.jsonl", [first | {"format_version": 2}])
    assert "later.jsonl, line 1: format version 2" in sopo("prepare", "later.jsonl")[2]


def test_labels_have_unique_ids_and_no_row_that_only_looks_faithful(detect, endpoint, tmp_path):
    rows = [row | {"id": "x"} for row in nameless(4)] + [{"id": "x#2", "contexts": PASSAGES, "answer": "Hm."}]
    endpoint.script = ['{"hallucination list": ["nowhere at all"]}', "I cannot."]
    labels = tmp_path / "labels.jsonl"
    code, _, errors = detect(save(tmp_path / "a.jsonl", rows), "--labels", labels, "--concurrency", 1)
    examples = load_examples(str(labels))
    assert (code, "has 3 rows" in errors, "2 failed or have no span" in errors) == (1, True, True)
    assert [example.quotes for example in examples] == [["1980"], ["1981"], []]
    assert len({example.source_id for example in examples}) == 1


@pytest.mark.parametrize("name", ["labels.jsonl", "tasks.json"])
def test_labels_that_were_corrected_in_place_are_not_replaced(detect, tmp_path, name):
    source, labels = save(tmp_path / "a.jsonl", nameless(2)), tmp_path / name
    assert detect(source, "--labels", labels)[0] == detect(source, "--labels", labels)[0] == 0
    labels.write_text(reviewed := labels.read_text().replace('"end": 9', '"end": 8'))
    code, _, errors = detect(source, "--labels", labels)
    assert (code, "was edited" in errors, labels.read_text()) == (2, True, reviewed)


def test_pre_annotations_come_back_from_label_studio(detect, tmp_path):
    path = tmp_path / "tasks.json"
    detect(save(tmp_path / "a.jsonl", nameless(2)), "--labels", path)
    tasks = json.loads(path.read_text())
    assert tasks[0]["predictions"] == [{"model_version": "model:judge", "result": []}]
    path.write_text(json.dumps([task | {"id": 9, "annotations": task["predictions"]} for task in tasks]))
    found = [(each.id, each.passages, each.quotes) for each in load_examples(str(path))]
    assert found == [("1", PASSAGES, []), ("2", PASSAGES, ["1979"])]


def test_a_folder_is_read_without_the_commands_own_files(detect, endpoint, tmp_path):
    (folder := tmp_path / "logs" / "may").mkdir(parents=True)
    save(folder / "app.jsonl.1", nameless(2))
    save(folder / ".hidden.jsonl", nameless(1))
    (folder / "b.csv").write_text("context,response\nIn 1.,In 2.\n")
    (folder / "empty.jsonl").touch()
    (folder / "notes.txt").write_text("Not a log.")
    words = [folder.parent, folder / "b.csv", "--out", folder / "out.jsonl", "--labels", folder / "l.jsonl"]
    assert detect(*words)[0] == 0
    code, output, errors = detect(*words, "--by", "@file", "--json")
    assert (code, len(endpoint.requests), "(2): empty.jsonl, notes.txt" in errors) == (0, 3, True)
    files = [str(folder / "app.jsonl.1"), str(folder / "b.csv")]
    assert [(row["file"], row["row"]) for row in load(folder / "out.jsonl")] == [
        *[(files[0], 1), (files[0], 2), (files[1], 1)]
    ]
    assert [json.loads(output)["groups"][name]["rate"] for name in files] == [0.5, 1]


def test_the_labels_of_an_earlier_run_are_not_counted_as_logs(detect, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    detect(save(folder / "a.jsonl", nameless(2)), "--labels", folder / "l.jsonl")
    _, output, errors = detect(folder, "--out", tmp_path / "out.jsonl", "--json")
    assert (json.loads(output)["rows"], "not a log (1): l.jsonl" in errors) == (2, True)


def test_an_empty_name_is_standard_input_and_not_the_working_folder(detect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.jsonl", nameless(2))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    code, _, errors = detect("")
    assert (code, "standard input" in errors) == (2, True)


def test_an_unusable_file_among_several_is_named_before_any_request(detect, endpoint, tmp_path):
    good, bad = save(tmp_path / "a.jsonl", nameless(2)), save(tmp_path / "b.jsonl", [{"text": "Hm."}])
    code, _, errors = detect(good, bad)
    assert (code, "b.jsonl: no column for the response" in errors, endpoint.requests) == (2, True, [])
    (tmp_path / "empty").mkdir()
    assert "holds no file with rows" in detect(tmp_path / "empty")[2]


def test_a_sample_follows_its_seed_and_a_larger_one_pays_only_for_the_rest(detect, endpoint, tmp_path):
    files = [save(tmp_path / "a.jsonl", logs(40)[:20]), save(tmp_path / "b.jsonl", logs(40)[20:])]

    def ids(*words):
        detect(*files, "--out", out := tmp_path / f"{words[0]}{words[-1]}", *words)
        return [int(row["id"][1:]) for row in load(out)]

    small, large = (ids("--sample", size, "--seed", 1) for size in (5, 12))
    assert (set(small) < set(large), large == sorted(large), len(endpoint.requests)) == (True, True, 12)
    assert large[0] < 20 <= large[-1]
    assert ids("--sample", 12, "--seed", 2) != large
    assert ids("--limit", 22) == list(range(22))
    assert ids("--limit", 99) == ids("--sample", 99) == list(range(40))


def test_a_dry_run_asks_nothing_writes_nothing_and_counts_what_is_left(detect, endpoint, tmp_path):
    source = save(tmp_path / "a.jsonl", [*nameless(3), {"contexts": [], "answer": "Hm."}])
    code, output, _ = detect(source, "--dry-run", "--out", tmp_path / "new/out.csv")
    assert (code, endpoint.requests, (tmp_path / "new").exists()) == (0, [], False)
    assert "a.jsonl, line 4: no context" in output
    detect(source, "--limit", 1, "--out", out := tmp_path / "out.jsonl")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    plan = json.loads(detect(source, "--dry-run", "--json", "--out", out)[1])
    assert [plan[name] for name in ("rows", "stored", "left", "failures")] == [4, 1, 2, {"no_context": 1}]
    assert plan["files"][0]["columns"] == {
        "id": None,
        "context": "contexts",
        "response": "answer",
        "question": None,
    }
    assert plan["first_rows"][0]["context"] == PASSAGES
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert json.loads(detect(source, "--dry-run", "--json", "--samples", 3)[1])["calls"] == 9


def test_billed_tokens_include_useless_replies_and_not_stored_ones(detect, endpoint, tmp_path):
    words = [save(tmp_path / "a.jsonl", nameless(4)), "--out", tmp_path / "out.jsonl", "--json"]
    endpoint.script = [completion(""), completion('{"hallucination list": []}') | {"usage": None}]
    _, output, errors = detect(*words)
    billed = {"replies": 4, "prompt_tokens": 33, "completion_tokens": 21, "replies_without_usage": 1}
    assert (json.loads(output)["billed"], "1 gave no count" in errors) == (billed, True)
    assert json.loads(detect(*words)[1])["billed"]["prompt_tokens"] == 11


def test_a_run_that_is_stopped_still_tells_its_bill(detect, endpoint, tmp_path):
    endpoint.script = ['{"hallucination list": []}', 401]
    code, _, errors = detect(save(tmp_path / "a.jsonl", nameless(3)), "--concurrency", 1)
    assert (code, "billed 11 prompt and 7 completion tokens" in errors) == (1, True)


def test_too_many_files_are_refused_before_any_is_read(sopo, tmp_path):
    for number in range(501):
        (tmp_path / f"{number}.jsonl").write_text("not JSON")
    code, _, errors = sopo("detect", tmp_path, "--model", "word-overlap")
    assert code == 2 and "501 files are over the limit of 500" in errors


def test_a_folder_is_read_through_its_links_and_each_file_once(detect, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (elsewhere := tmp_path / "may").mkdir()
    save(folder / "app.jsonl", nameless(1))
    save(elsewhere / "a.jsonl", nameless(2))
    for name, target in [("may", elsewhere), ("same", elsewhere), ("loop", folder)]:
        (folder / name).symlink_to(target)
    assert json.loads(detect(folder, "--dry-run", "--json")[1])["rows"] == 3
    (folder / "june").symlink_to(tmp_path / "unmounted")
    code, _, errors = detect(folder)
    assert (code, "june is a link to nothing" in errors) == (2, True)


def test_a_folders_other_logs_and_backups_are_left_out_by_name(detect, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    save(folder / "app.log", [{"level": "info", "response": 200, "path": "/x"}])
    for name in ("day.jsonl", "day.jsonl.bak", "day.jsonl~"):
        save(folder / name, nameless(2))
    code, output, errors = detect(folder, "--dry-run", "--json")
    assert (code, json.loads(output)["rows"], "(3): app.log, day.jsonl.bak, day.jsonl~" in errors) == (
        0,
        2,
        True,
    )


def test_what_sopo_wrote_into_a_folder_is_no_log_under_any_name(detect, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    source, labels = save(folder / "a.jsonl", nameless(2)), tmp_path / "labels.jsonl"
    for name in ("x.jsonl", "y.json", "z.csv", "w.parquet"):
        summary = detect(source, "--out", tmp_path / name, "--labels", labels, "--json")[1]
        (tmp_path / name).rename(folder / name)
    (folder / "summary.json").write_text(summary)
    save(folder / "reviewed (1).jsonl", [row | {"labelled_by": "reviewer"} for row in load(labels)])
    code, output, errors = detect(folder, "--out", tmp_path / "out.jsonl", "--json")
    assert (code, json.loads(output)["rows"], "not a log (6)" in errors) == (0, 2, True)


def test_a_corpus_has_no_hidden_page_and_loses_no_other(sopo, tmp_path):
    claims = ["Purple elephants paint volcanoes.", "Ferries carry bicycles free."]
    (corpus := tmp_path / "pages" / ".trash").mkdir(parents=True)
    (corpus / "old.md").write_text(claims[0])
    (corpus.parent / "b.rst").write_text(claims[1])
    source = save(tmp_path / "a.jsonl", [{"response": claim} for claim in claims])
    words = ["detect", source, "--model", "word-overlap", "--corpus", corpus.parent]
    assert [json.loads(line)["status"] for line in sopo(*words)[1].splitlines()] == ["error", "clean"]
    (corpus.parent / "c.html").write_text("<p>Dogs may come.</p>")
    code, _, errors = sopo(*words)
    assert (code, "convert or move the others (1): c.html" in errors) == (2, True)


def test_the_answer_is_judged_without_its_reasoning_and_its_spans_count_from_the_start(detect, tmp_path):
    responses = [f"<think>Maybe 1980?</think>{answer}" for answer in ("In 1978.", "\nIn 1987.", "")]
    source = save(tmp_path / "a.jsonl", [{"contexts": PASSAGES, "answer": each} for each in responses])
    detect(source, "--out", tmp_path / "out.jsonl", "--labels", tmp_path / "labels.jsonl")
    right, wrong, unfinished = load(tmp_path / "out.jsonl")
    assert (right["status"], "only reasoning" in unfinished["error"]) == ("clean", True)
    assert [responses[1][span["start"] : span["end"]] for span in wrong["spans"]] == ["1987"]
    assert [each.quotes for each in load_examples(str(tmp_path / "labels.jsonl"))] == [[], ["1987"]]


def test_a_callers_row_is_read_as_a_files_is(remote):
    row = {"context": "It is green.", "context_2": "In 1978.", "response": "In 1978.", "input": object()}
    chat = [{"role": "system", "content": "In 1978."}, *({"role": "assistant", "content": n} for n in "12")]
    first, second = remote().detect_batch([row, {"messages": chat}])
    assert (first.status, [span.text for span in second.spans]) == ("clean", ["1", "2"])
