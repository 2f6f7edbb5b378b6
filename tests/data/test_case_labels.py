import json

import pytest

from sopo import InputError, load_examples
from sopo.data.sources import load_dataset
from tests.support.examples import CONTEXT, RESPONSE, save

TEXTS = {"context": CONTEXT, "response": RESPONSE}
SPAN = {"value": {"start": 21, "end": 25, "text": "1987", "labels": ["wrong"]}}


def task(*annotations):
    return {"data": {"context": CONTEXT, "text": RESPONSE}, "annotations": list(annotations)}


def choice(name, word, **fields):
    return {"result": [{"from_name": name, "value": {"choices": [word]}}], **fields}


def test_tasks_that_nobody_reviewed_are_skipped_and_counted(tmp_path, capfd):
    predicted = task() | {"predictions": [{"result": [SPAN]}]}
    rows = [
        predicted,
        task({"result": [SPAN]}),
        task({"result": [], "was_cancelled": True}),
        task({"result": []}),
    ]
    dataset = load_dataset(str(save(tmp_path / "a.jsonl", rows)))
    assert [(each.id, each.quotes) for each in dataset.train] == [("2", ["1987"]), ("4", [])]
    assert (dataset.provenance["unreviewed_tasks"], "skipping 2 of 4" in capfd.readouterr().err) == (2, True)
    (tmp_path / "a.csv").write_text("context,text,label,annotation_id\nc,Seen.,,7\nc,Unseen.,,\n")
    assert [each.response for each in load_examples(str(tmp_path / "a.csv"))] == ["Seen."]


@pytest.mark.parametrize(
    "rows",
    [
        [TEXTS | {"hallucinated": True}, TEXTS | {"hallucinated": False}],
        [TEXTS | {"Is faithful": "no"}, TEXTS | {"Is faithful": "YES"}],
        [task(choice("faithfulness", "No")), task(choice("faithfulness", "Yes"))],
        [task(choice("v", word), choice("helpful", "Yes")) for word in ("Unfaithful", "Faithful")],
        [TEXTS | {"label": 0, "supported": 0}, TEXTS | {"label": 1, "supported": 1}],
        [TEXTS | {"label": "unsupported"}, TEXTS | {"label": "Not hallucinated"}],
        [task(choice("verdict", "Hallucinated")), task(), task(choice("verdict", "Faithful"))],
        [
            task(choice("supported", "No")),
            task(choice("supported", "No"), choice("supported", "Yes", ground_truth=True)),
        ],
    ],
)
def test_yes_and_no_are_read_by_what_their_name_asks(tmp_path, rows):
    assert [each.label for each in load_examples(str(save(tmp_path / "a.jsonl", rows)))] == [True, False]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([TEXTS | {"hallucinated": True}, TEXTS], "must be yes or no"),
        ([TEXTS | {"label": "faithful"}, TEXTS | {"label": "maybe"}], "must be yes or no"),
        ([TEXTS | {"label": [[0, 3]]}, TEXTS | {"label": "yes"}], "spans must be a list"),
        (
            [task(choice("grounded", "Yes")), task(choice("grounded", "Yes"), choice("grounded", "No"))],
            "its labels differ",
        ),
        ([task(choice("grounded", "Yes")), task({"result": []})], "must be yes or no"),
    ],
)
def test_a_row_without_a_clear_label_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load_examples(str(save(tmp_path / "a.jsonl", rows)))


def test_they_serve_for_evaluation_and_never_for_training(sopo, tmp_path):
    wrong = "Purple elephants painted frozen volcanoes."
    lines = ["context,response,hallucinated,split", f"c,{wrong},yes,", "c,Hm.,yes,", "c,Hm.,yes,train"]
    (data := tmp_path / "a.csv").write_text("\n".join(lines))
    code, output, errors = sopo(
        "eval", "--model", "word-overlap", "--data", data, "--out", tmp_path / "e", "--json"
    )
    assert (code, json.loads(output)["primary"]) == (0, {"metric": "case_f1", "value": pytest.approx(2 / 3)})
    assert "hallucinated=yes counts as hallucinated" in errors
    assert ("1 training rows are left out" in errors, load_dataset(str(data)).train) == (True, [])


def test_yes_to_another_question_is_no_label(tmp_path):
    with pytest.raises(InputError, match="the meaning of its choice `Yes` is unknown"):
        load_examples(str(save(tmp_path / "a.jsonl", [task(choice("is_correct", "Yes"))])))


def test_a_bare_label_needs_its_meaning(tmp_path):
    path = save(tmp_path / "a.jsonl", [TEXTS | {"label": 1}, TEXTS | {"label": 0}])
    with pytest.raises(InputError, match=r"line 1: `label` is 1, which may mean .*FILE\?faithful=1"):
        load_examples(str(path))
    for meaning, labels in [("faithful=1", [False, True]), ("hallucinated=1", [True, False])]:
        assert [each.label for each in load_examples(f"{path}?{meaning}")] == labels
    with pytest.raises(InputError, match="cannot mean both"):
        load_examples(f"{path}?faithful=1&hallucinated=1")


def named(name):
    return {"value": SPAN["value"] | {"labels": [name]}}


@pytest.mark.parametrize("name", ["supported", "Date"])
@pytest.mark.parametrize("tool", ["Label Studio", "doccano", "Prodigy"])
def test_a_span_whose_name_may_mark_no_fault_needs_its_meaning(tmp_path, tool, name):
    texts = {"context": CONTEXT, "text": RESPONSE}
    row = {
        "Label Studio": task({"result": [named(name)]}),
        "doccano": texts | {"label": [[21, 25, name]]},
        "Prodigy": texts | {"spans": [{"start": 21, "end": 25, "label": name}]},
    }[tool]
    path = save(tmp_path / "a.jsonl", [row])
    with pytest.raises(InputError, match=f"line 1: a span is labelled `{name}`"):
        load_examples(str(path))
    assert load_examples(f"{path}?hallucinated=other,{name}")[0].quotes == ["1987"]
    assert load_examples(f"{path}?faithful={name}")[0].quotes == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (task(choice("verdict", "Hallucinated")), "labelled verdict=Hallucinated, but has no span"),
        (task(choice("verdict", "Bad")), "the meaning of its choice `Bad` is unknown"),
        (
            {"context": "c", "text": "r", "annotation_id": 2, "verdict": "Hallucinated"},
            "labelled verdict=Hallucinated, but has no span",
        ),
    ],
)
def test_a_task_without_a_span_is_faithful_only_if_no_choice_says_otherwise(tmp_path, row, cause):
    short = {"context": CONTEXT, "text": RESPONSE, "annotation_id": 1, "label": [SPAN["value"]]}
    first = task({"result": [SPAN]}) if "data" in row else short
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load_examples(str(save(tmp_path / "a.jsonl", [first, row])))
    rows = [task({"result": [SPAN]}), task(choice("verdict", "Faithful"))]
    assert [each.quotes for each in load_examples(str(save(tmp_path / "a.jsonl", rows)))] == [["1987"], []]


def test_doccanos_rows_without_a_span_are_faithful_only_if_the_user_says_so(tmp_path):
    rows = [{"context": CONTEXT, "text": RESPONSE, "label": spans} for spans in ([[21, 25, "wrong"]], [])]
    path = save(tmp_path / "a.jsonl", rows)
    with pytest.raises(InputError, match=r"line 2: `label` is empty.*FILE\?faithful=\[\]"):
        load_examples(str(path))
    assert [each.quotes for each in load_examples(f"{path}?faithful=[]")] == [["1987"], []]


@pytest.mark.parametrize("own", [{"id": 1}, {}], ids=["own form", "other"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"hallucinated": True, "spans": []}, "hallucinated=True, but has no span"),
        ({"Is faithful": "no", "spans": []}, "faithful=no, but has no span"),
        ({"label": "unsupported", "spans": []}, "label=unsupported, but has no span"),
        ({"hallucinated": False, "spans": [[21, 25]]}, "hallucinated=False, but has a span"),
        ({"spans": [{"start": 21, "end": 25, "label": "Supported"}]}, "labelled `Supported`"),
    ],
)
def test_a_label_that_contradicts_the_spans_is_refused(tmp_path, own, labels, cause):
    rows = [own | TEXTS | {"spans": [[21, 25]]}, own | TEXTS | labels]
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load_examples(str(save(tmp_path / "a.jsonl", rows)))


def test_a_judges_score_and_a_label_that_agrees_are_further_columns(tmp_path):
    columns = {"faithfulness": 0.0, "hallucinated": False}
    (example,) = load_examples(str(save(tmp_path / "a.jsonl", [TEXTS | columns | {"spans": []}])))
    assert (example.hallucinated, example.columns) == (False, columns)
