"""No field of a record vanishes unnamed: it is used, carried along, or its row is refused by name."""

import json
from itertools import count

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from sopo import InputError, load_examples
from sopo.data.labelled import labelled_row
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.detect.logs import Logs
from tests.data.test_userfiles import as_csv
from tests.support.examples import save

QUICK = settings(max_examples=100)
CONTEXTS = ["context", "Contexts", "retrieved_contexts", "passages", "context_2", "passage 1"]
RESPONSES = ["response", "Answer", "actual_output"]
OTHERS = [
    "id",
    "question",
    "Query",
    "input",
    "task",
    "source_id",
    "text",
    "prediction",
    "original_context",
    "x",
]


def marks():
    """Values that occur nowhere else."""
    return (f"<mark {number}>" for number in count())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


def write(folder, form, pairs):
    """One row. Only JSON and CSV can give a name twice."""
    path = folder / f"rows.{form}"
    row = "{" + ", ".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in pairs) + "}"
    if form == "parquet":
        names, values = zip(*pairs, strict=True)
        parquet.write_table(pyarrow.table([[value] for value in values], names=names), path)
    else:
        path.write_text({"jsonl": row, "json": f"[{row}]", "csv": as_csv(zip(*pairs, strict=True))}[form])
    return path


def checked(path):
    (item,) = Logs([UserFile(path, FileOptions())])
    if isinstance(item.example, InputError):
        raise item.example
    return item


@QUICK
@given(
    st.sampled_from(["jsonl", "json", "csv", "parquet"]),
    st.tuples(st.sampled_from(CONTEXTS), st.sampled_from(RESPONSES)),
    st.lists(st.sampled_from([*CONTEXTS, *RESPONSES, *OTHERS, *OTHERS, ""]), max_size=4),
)
def test_every_column_is_used_or_carried_and_alike_for_every_command(folder, form, needed, further):
    pairs = list(zip([*needed, *further], marks(), strict=False))
    path = write(folder, form, [*pairs, ("spans", "[]" if form == "csv" else [])])
    try:
        item, (example,) = checked(path), load_examples(str(path))
    except InputError as error:
        assert any(f"`{name}" in str(error).partition("Its rows have")[0] for name in further)
        return
    prepared = labelled_row(example)
    for kept in (json.dumps(item.row), json.dumps(prepared)):
        assert [name for name, value in pairs if value not in kept] == []
    (again,) = load_examples(str(save(folder / "prepared.jsonl", [prepared])))
    assert item.example.shown == example.shown == again.shown


@QUICK
@given(
    st.lists(st.sampled_from(["system", "developer", "user", "assistant", "tool", "memory"]), max_size=6),
    st.integers(0, 2),
    st.booleans(),
)
def test_every_message_is_context_question_or_answer(folder, roles, choices, in_parts):
    roles = ["tool", *roles, "assistant", *["assistant"] * choices]
    texts = [text for _, text in zip(roles, marks(), strict=False)]
    contents = [[{"type": "text", "text": text}] if in_parts else text for text in texts]
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
    row = {"messages": messages[: len(roles) - choices]}
    row |= {"choices": [{"message": message} for message in messages[-choices:]]} if choices else {}
    items = list(Logs([UserFile(save(folder / "chat.jsonl", [row]), FileOptions())]))
    if "memory" in roles:
        assert ["`memory`" in str(item.example) for item in items] == [True]
        return
    examples = [item.example for item in items]
    for place, (role, text) in enumerate(zip(roles, texts, strict=True)):
        as_answer = [text in example.response for example in examples]
        as_context = [text in example.context for example in examples]
        if role == "assistant":
            assert (any(as_answer), any(as_context)) == (True, False)
            assert len({item.turn for item, holds in zip(items, as_answer, strict=True) if holds}) == 1
        else:  # it is seen by every reply that ends after it, and by no other
            ends = [texts.index(example.response.split("\n\n")[-1]) for example in examples]
            assert (any(as_answer), as_context) == (False, [end > place for end in ends])


@QUICK
@given(
    st.dictionaries(st.sampled_from(["data", "results", "failed", "calls"]), st.integers(0, 2), min_size=1)
)
def test_every_list_of_rows_in_a_document_is_read_or_named(folder, sizes):
    lists = {
        key: [{"context": "c", "response": f"{key} {n}"} for n in range(size)] for key, size in sizes.items()
    }
    (path := folder / "document.json").write_text(json.dumps(lists))
    filled = [key for key in lists if lists[key]]
    if len(filled) == 1:
        assert [record.row for record in UserFile(path, FileOptions())] == lists[filled[0]]
        return
    with pytest.raises(InputError) as refusal:
        UserFile(path, FileOptions())
    assert sum(f"`{key}`" in str(refusal.value) for key in filled) == min(len(filled), 2)
