import csv
import gzip
import io
import json
import re
import signal
import tracemalloc
from datetime import date
from decimal import Decimal

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from pyarrow import parquet

from sopo import InputError, load_examples
from sopo.data.fields import is_nothing, read_context
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.parsing.json_rows import json_lines, json_records
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from tests.support.examples import save

ROWS = [
    {"question": "Où?", "contexts": ["a, b", 'it\'s "c"'], "answer": "Café;\nfermé à 9 €."},
    {"question": "When?", "contexts": ["d"], "answer": "40"},
]
READ = [('a, b\n\nit\'s "c"', "Café;\nfermé à 9 €.", "Où?"), ("d", "40", "When?")]
CELLS = [list(ROWS[0]), *([str(value) for value in row.values()] for row in ROWS)]
CAFE = "🙂 Café\r\nopened in 1987."


def read(path, **options):
    """Each row's context, response and question, or its error."""

    def texts(record):
        try:
            context, response, question = file.texts(record)
            return read_context(context, record.place), response, question
        except InputError as error:
            return str(error).removeprefix(f"{path}, ")

    file = UserFile(path, FileOptions(**options))
    return list(map(texts, file))


def as_csv(rows=CELLS, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def workbook(path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture
def written(tmp_path):
    def write(content, name="logs"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


FORMS = {
    "lines": "\n\n".join(map(json.dumps, ROWS)),
    "array": json.dumps([row | {"score": float("nan")} for row in ROWS]),
    "indented": json.dumps(ROWS, indent=1),
    "jq": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "wrapped": json.dumps({"goldens": [], "testCases": ROWS, "count": 12345}),
    "columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas": json.dumps({key: dict(enumerate(row[key] for row in ROWS)) for key in ROWS[0]}),
    "csv": as_csv(),
    "tsv": as_csv(delimiter="\t"),
    "excel": ("sep=;\r\nMonday's logs\r\n\r\n" + as_csv(delimiter=";") + ";;\r\n").encode("cp1252"),
    "utf-16": as_csv(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(as_csv().encode("utf-8-sig")),
    "joined": as_csv(CELLS[:2]) + "\ufeff" + as_csv(row[::-1] for row in CELLS[::2]),
    "half an emoji": json.dumps([row | {"preview": "\\ud83d 🙂 \ud83d"} for row in ROWS]),
    "traced columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]} | {"trace_id": [1, 2]}),
    "own key": json.dumps({"calls": ROWS, "day": 1}),
    "a row a line": '{"data": [' + ",\n".join(map(json.dumps, ROWS)) + "\n]}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_text_form_gives_the_same_rows(written, form):
    assert read(written(FORMS[form])) == READ


def test_xlsx_and_parquet_give_the_same_rows(tmp_path):
    rows = [["Monday's logs"], [], CELLS[0], CELLS[1], [], [*CELLS[2][:2], 40.0]]
    assert read(workbook(tmp_path / "a.xlsx", notes=[["id", 3]], logs=rows)) == READ
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == READ


def test_parquets_dates_and_bytes_are_text(tmp_path):
    rows = [{"context": {"opened": [date(1978, 5, 1)]}, "response": "Café".encode()}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [('{"opened": ["1978-05-01"]}', "Café", None)]


def test_joined_tables_in_a_sheet_may_order_their_columns_differently(tmp_path):
    assert read(workbook(tmp_path / "a.xlsx", logs=CELLS[:2] + [row[::-1] for row in CELLS[::2]])) == READ


def test_a_line_over_the_limit_fails_alone():
    long, short = json_lines(io.StringIO(json.dumps({"a": "x" * 50}) + '\n{"a": 1}'), "a", 20)
    assert (long.error, short.row) == ("a, line 1: the row is over the limit of 20 characters", {"a": 1})


_VALUES = st.recursive(
    st.floats(allow_nan=False) | st.integers() | st.text(max_size=5), st.lists, max_leaves=4
)


@given(st.lists(st.dictionaries(st.text(max_size=3), _VALUES), min_size=1, max_size=3), _VALUES)
def test_streamed_json_is_what_python_loads(rows, other):
    text = io.StringIO(json.dumps({"x": other, "rows": rows}))
    assert [record.row for record in json_records(text, "a", FileOptions(), {})] == rows


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a, b', 'c']", ["a, b", "c"]),
        ("['a' \"it's\"\n 'c\\n']", ["a", "it's", "c\n"]),
        ("{'wifi': None}", {"wifi": None}),
        *((text, text) for text in ["| a | b |\n|---|---|", "a|b", "[1] It opened. [2]", "{1, 2}", "[a]"]),
    ],
)
def test_a_printed_list_is_passages_and_other_text_stays_whole(cell, value):
    assert decode_cell(cell) == value


def test_the_names_of_ragas_deepeval_and_ragtruth_give_one_prompt(tmp_path):
    rows = [
        {"question": "q", "answer": "r", "contexts": ["c"], "ground_truth": "x"},
        {"user_input": "q", "response": "r", "retrieved_contexts": ["c"], "reference": "x"},
        {"input": "q", "actual_output": "r", "retrieval_context": ["c"], "expected_output": "x"},
        {"Input": "q", "actualOutput": "r", "Retrieval Context": "c"},
        {"source_info": {"question": "q", "passages": "c"}, "response": "r"},
        {"query": "q", "output": "r", "context": "c"},
    ]
    assert read(save(tmp_path / "a.jsonl", rows)) == [("c", "r", "q")] * 6


def test_of_two_contexts_the_retrieved_one_is_used_and_named(tmp_path, capfd):
    rows = [{"actual_output": "r", "context": "ideal", "retrieval_context": found} for found in ("c", None)]
    first, second = read(save(tmp_path / "a.jsonl", rows))
    assert (first, "no context" in second) == (("c", "r", None), True)
    assert "The context is `retrieval_context`, not `context`" in capfd.readouterr().err
    assert read(save(tmp_path / "a.jsonl", rows[1:])) == [("ideal", "r", None)]


def test_a_reference_is_never_taken_as_the_response(tmp_path):
    rows = [{"context": "c", "response": "r", "answer": "x"}, {"context": "c", "answer": "x"}]
    assert "`response` is missing" in read(save(tmp_path / "a.jsonl", rows))[1]
    for row, cause in [
        ({"reference": "x", "ground_truth": "x", "expected_output": "x"}, "no column for the response"),
        ({"response": "x", "model_response": "r"}, "could be `response` or `model_response`"),
        ({"output": "x", "predicted": "r"}, "could be `output` or `predicted`"),
        ({"answer": "x", "prediction": "r"}, "could be `answer` or `prediction`; use --map response="),
    ]:
        with pytest.raises(InputError, match=cause):
            read(save(tmp_path / "a.jsonl", [row | {"context": "c"}]))


def test_nested_fields_are_mapped_in_json_and_in_cells(tmp_path, written):
    row = {"docs": [{"text": "a"}, {"text": "b"}], "out": {"choices": ["r"]}, "The Ask": "q"}
    mapping = {"context": "docs[*].text", "response": "out.choices[0]", "question": "the ask"}
    for path in save(tmp_path / "a.jsonl", [row]), written(as_csv([row, row.values()])):
        assert read(path, mapping=mapping) == [("a\n\nb", "r", "q")]


def test_a_broken_csv_row_fails_alone(written):
    lines = [
        "context,response,note",
        "c,r,",
        "c, too,r,",
        'c,"r"x,',
        "c",
        f"{'c' * 32767},r,",
        "c,r,",
        'c,"r',
    ]
    results = read(written("\n".join(lines)))
    assert results[0] == results[5] == ("c", "r", None)
    causes = ["line 3: 4 cells", "line 4: a quotation", "line 5: 1 cells", "line 6: `context` has exactly"]
    assert [result[: len(cause)] for result, cause in zip(results[1:], causes, strict=False)] == causes
    assert "never closed" in results[6]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("context,response\n", "no rows"),
        ("context,response,Response\nc,r,x", "could be `response` or `Response`"),
        ("context,response,response\nc,r,x", "could be `response` or `response `"),
        (
            "prompt,response\np,r",
            "--map context=COLUMN.*`prompt`",
        ),
        ('[\n{"context": "c", "response": "r"},\n{"con', "row 2: not valid JSON"),
        ('{"data": [{"a": 1}], "rows": [{"a": 1}]}', "both hold rows; use --table"),
        ('{"results": [{"answer": 1}], "failed_results": [{"id": 2}]}', "`failed_results` both hold rows"),
        ('{"failed": {"rows": [{"answer": 1}]}, "data": [{"answer": 1}]}', "`failed` both hold rows"),
        ('{"passed": [{"answer": 1}], "failed": [{"answer": 2}]}', "`failed` both hold rows"),
        ('{"data": [{"answer": 1}], "question": "q"}', "`question` stands beside `data`"),
        ('[{"context": "c", "response": "x", "response": "r"}]', "row 1: `response` is given twice"),
        ("context,passages,response\nc,d,r", "could be `context` or `passages`"),
        ("context,response,output\nc,r,x", "could be `response` or `output`"),
        (gzip.compress(b'[{"context": "c", "response": "r"}]')[:-9], r"as text \(Compressed file ended"),
        ("context,response,text,labels\nc,r,x,[]", "could be `text` or `response`"),
        pytest.param('[{"id": ' + "9" * 5000 + "}]", "row 1: a number has more than 4,000 digits", id="long"),
        ("context,passage_1,response\nc,d,r", "could be `context` or `passage_1`"),
        ("context,response,response_2\nc,r,x", "could be `response` or `response_2`"),
        (
            '{"query": "When?", "query_by": {"type": "human"}, "reference_contexts": ["At nine."]}',
            "--map response=COLUMN",
        ),
        ('{"input": [{"role": "user", "content": "When?"}]}', "no column for the response"),
        ('{"context": "Yes", "retrieved_chunks": ["doc-1"], "response": "r"}', "`retrieved_chunks` or"),
        ('{"context": "c", "retrieved_passages": ["p"], "response": "r"}', "or `retrieved_passages`"),
        ('{"retrieved_chunks": 4, "response": "r"}', "no column for the context"),
        ('{"context": ["c", "d"], "response": ["r"]}', "differ in length"),
        ('Monday\n"context" ,response\nc,r', "line 2: a quotation mark is out of place"),
        ("context,response\nc,r".encode("utf-16")[:-1], "cannot be read as text .*utf-16.*truncated"),
        (gzip.compress(b"context,response\nc,r")[:-9], "Compressed file ended"),
        (b"PK\x03\x04 cut off", "xlsx"),
        (b"PAR1 cut off", "Parquet"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
    ],
)
def test_an_unusable_or_ambiguous_file_is_named_with_its_cause(written, content, cause):
    with pytest.raises(InputError, match=f"logs.*{cause}"):
        read(written(content))


def test_options_settle_what_is_ambiguous(tmp_path, written):
    path = workbook(tmp_path / "a.xlsx", monday=CELLS[:2], tuesday=CELLS[::2])
    with pytest.raises(InputError, match="monday, tuesday all hold rows; use --table"):
        read(path)
    assert read(path, table="tuesday") == READ[1:]
    assert read(written(json.dumps({"calls": ROWS})), table="calls") == READ
    assert read(written("context,response\n橋,赤".encode("shift_jis")), encoding="shift_jis") == [
        ("橋", "赤", None)
    ]


def test_ragtruths_responses_find_their_sources(tmp_path):
    source = {"source_id": 7, "task_type": "QA", "source_info": {"question": "q", "passages": "c"}}
    save(tmp_path / "source_info.jsonl", [source])
    rows = [{"id": 1, "source_id": 7, "response": "r"}, {"id": 2, "source_id": 8, "response": "r"}]
    assert read(save(tmp_path / "response.jsonl", rows)) == [
        ("c", "r", "q"),
        "line 2: source 8 is not in source_info.jsonl",
    ]


def test_training_reads_any_format_with_a_mapping_in_the_source(written):
    path = written(as_csv([["doc", "reply", "spans"], ["c", "In 1987.", "[(3, 7)]"], ["c", "Yes.", "[]"]]))
    examples = load_examples(f"{path}?context=doc&response=reply")
    assert [(example.id, example.quotes) for example in examples] == [("1", ["1987"]), ("2", [])]
    with pytest.raises(InputError, match=r"FILE\?response=reply&context="):
        load_examples(str(path))


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "context": "c", "response": "r", "spans": [], "Query": "q", "contexts": "x", "text": "x"},
        {"context": "c", "text": "r", "label": [[0, 1, "wrong"]], "input": "q", "answer": "x"},
        {"context": "c", "answer": "r", "label": "faithful", "input": "q", "text": "x"},
        {"context": "c", "response": "r", "spans": [], "labels": [], "input": "q", "text": "r"},
    ],
)
def test_a_labelled_row_has_the_same_texts_for_checking_and_for_training(tmp_path, row):
    path = save(tmp_path / "a.jsonl", [row])
    (example,) = load_examples(str(path))
    assert read(path) == [(example.context, example.response, example.question)] == [("c", "r", "q")]


def task(*annotations):
    return {"id": 1, "data": {"context": "c", "text": CAFE}, "annotations": list(annotations)}


def annotation(start, size=4, text="1987", **fields):
    value = {"start": start, "end": start + size, "text": text, "labels": ["wrong"]}
    return {"result": [{"type": "labels", "value": value}, {"value": {"choices": ["sure"]}}], **fields}


@pytest.mark.parametrize("start", [18, 19, 22, 17], ids=["code points", "utf-16", "bytes", "crlf folded"])
def test_label_studios_offsets_are_converted_against_their_text(written, start):
    (example,) = load_examples(str(written(json.dumps([task(annotation(start))]))))
    assert example.spans == ((18, 22),)


@pytest.mark.parametrize(
    ("row", "quotes"),
    [
        (task({"result": []}), []),
        (task(annotation(2, 12, "Café\\nopened"), annotation(0, was_cancelled=True)), ["Café\r\nopened"]),
        (task({"result": []}, annotation(18, ground_truth=True)), ["1987"]),
        ({"context": "c", "text": "In 1987.", "label": [[0, 2, "wrong"]], "answer": "x"}, ["In"]),
        ({"context": "c", "text": "In 1987.", "entities": [{"start_offset": 3, "end_offset": 7}]}, ["1987"]),
        ({"context": "c", "text": "In 1987.", "label": "", "annotation_id": 4}, []),
    ],
)
def test_labels_from_label_studio_and_doccano(tmp_path, row, quotes):
    assert load_examples(str(save(tmp_path / "a.jsonl", [row])))[0].quotes == quotes


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (task(), "has not been labelled"),
        (task(annotation(18, was_cancelled=True)), "skipped"),
        (task(annotation(18), {"result": []}), "annotations differ"),
        (task(annotation(3)), r"it stands at \[18, 22\)"),
        ({"context": "c", "text": CAFE, "label": [[19, 23, "wrong"]]}, "differ in how they count"),
        ({"context": "c", "text": CAFE, "label": ""}, "a faithful response has"),
    ],
)
def test_labels_that_cannot_be_trusted_are_refused(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        load_examples(str(save(tmp_path / "a.jsonl", [row])))


@pytest.mark.parametrize("table", ["| Question | Answer |", "| Input | Context | Output | Id |"])
def test_a_table_in_a_passage_is_not_the_header(written, table):
    context = f"Fees:\n{table}\n|---|---|"
    assert read(written(as_csv([["context", "response"], [context, "r"]]))) == [(context, "r", None)]


def test_a_stray_quotation_mark_swallows_no_rows(written):
    responses = ['"Yes, he said', "r", 'it is 5"', '"Hamlet" is a play.']
    tsv = "context\tresponse\n" + "".join(f"c\t{response}\n" for response in responses)
    assert [response for _, response, _ in read(written(tsv))] == responses
    first, *others = read(written('context,response\nc,"open\n' + "c,r\n" * 100))
    assert ("line 2: a quotation mark" in first, others) == (True, [("c", "r", None)] * 100)


@pytest.mark.parametrize("first", ["[INFO] started", '{"contexts": ['])
def test_a_broken_first_line_spoils_only_its_row(written, first):
    assert read(written(f"{first}\n{FORMS['lines']}", "a.jsonl"))[1:] == READ


def test_cp1252_that_is_utf8_by_chance_is_still_read(written):
    response = "Die Brücke ist „groß“, schön und grün."
    assert (
        read(written(as_csv([["context", "response"], ["c", response]]).encode("cp1252")))[0][1] == response
    )


def test_a_torn_character_in_utf8_spoils_only_its_row(written):
    whole, torn = read(written("context,response\nc,Déjà fermé\nc,5 €".encode()[:-1]))
    assert (whole, "line 3: `response` has a byte" in torn) == (("c", "Déjà fermé", None), True)


def test_an_encoding_that_does_not_exist_is_named(written):
    with pytest.raises(InputError, match=r"logs: .*unknown encoding: latin-99"):
        read(written(as_csv()), encoding="latin-99")


def test_a_mapped_column_serves_one_field_and_a_path_must_match(tmp_path):
    path = save(tmp_path / "a.json", [{"input": "c", "results": [{"text": "d"}], "output": 42}])
    assert read(path, mapping={"context": "input"}) == [("c", "42", None)]
    assert read(path, mapping={"context": "results[*].text"}) == [("d", "42", "c")]
    for faulty in ("results[0].txet", "results[0", "passage"):
        with pytest.raises(InputError, match=re.escape(f"no column `{faulty}` for the context, nor a value")):
            read(path, mapping={"context": faulty})


def test_our_own_form_takes_no_meaning_from_other_tools(tmp_path):
    span = {"start": 18, "end": 22, "result": 1, "labels": ["x"], "start_offset": 0}
    row = {"id": 1, "context": "c", "items": [{}], "response": CAFE, "spans": [span]}
    assert load_examples(str(save(tmp_path / "a.json", [row])))[0].quotes == ["1987"]
    with pytest.raises(InputError, match="`spans` is missing"):
        load_examples(str(save(tmp_path / "a.jsonl", [row | {"spans": None, "annotation_id": 3}])))
    with pytest.raises(InputError, match="its choice `Ungrammatical` is unknown"):
        load_examples(
            str(save(tmp_path / "a.jsonl", [task({"result": [{"value": {"choices": ["Ungrammatical"]}}]})]))
        )


@pytest.mark.parametrize(
    ("response", "encoding"),
    [
        ("Most otevřeli v roce 1987.", "cp1250"),
        ("La bibliothèque coûte £5.", "cp1252"),
        ("Мост открылся в прошлом году", "cp1251"),
        ("橋は1978年に開通した。", "shift_jis"),
        ("teşekkür ağaç", "cp1254"),
        ("It opened.", "utf-16-le"),
        *((text, "cp1252") for text in ("It costs £12.", "It costs 12 €.", "It is 20°C.", "It\xa0opened.")),
        *((text, "cp1252") for text in ("Où est la gare ?", "À Paris.", "Déjà vu à Noël.", "Está aquí.")),
        *((text, "cp1252") for text in ("La città è più bella.", "È vero.", "Größe", "José", "5 m² (10 µg)")),
    ],
)
def test_another_encoding_is_found_and_named(written, capfd, response, encoding):
    assert read(written(f"context,response\nc,{response}\n".encode(encoding))) == [("c", response, None)]
    assert "if that is wrong, use --encoding" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("response", "encoding"),
    [
        ("Brücke schön", "cp850"),
        ("café", "mac-roman"),
        ("Мост открылся в прошлом году", "cp866"),
        ("Il coûte très cher.", "cp850"),
    ],
)
def test_a_doubtful_encoding_is_refused(written, response, encoding):
    path = written(f"context,response\nc,{response}\n".encode(encoding))
    with pytest.raises(InputError, match=r"its encoding is in doubt.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == [("c", response, None)]


@pytest.mark.parametrize(("response", "encoding"), [("Most otevřeli.", "cp1250"), ("Мост открыт.", "cp1251")])
def test_much_english_does_not_hide_the_encoding_of_a_few_words(written, response, encoding):
    context = "The bridge opened in 1978, and is still run by the same family. " * 9
    content = as_csv([["context", "response"], [context, response]]).encode(encoding)
    assert read(written(content)) == [(context, response, None)]


@pytest.mark.parametrize(
    "content",
    [
        "context,context_2,Context 10,response,context_3\na,b,c,r,",
        "passage_2,response,passage_1\n\"['b', 'c']\",r,a",
        '{"id": 1, "context": ["a", "b"], "context2": "c", "chunk_1": 7, "response": "r", "spans": []}',
        '{"contexts": ["a", "b", "c"], "context": "a b c", "response": "r"}',
        '{"context": "ideal", "retrieved_contexts": ["a", "b", "c"], "response": "r"}',
        '{"retrieved_chunks": ["a", "b", "c"], "response": "r"}',
        '{"context": ["a", "b", "c"], "retrieved_chunks": 4, "response": "r"}',
        "retrieved_passages,context,response\n4,\"['a', 'b', 'c']\",r",
    ],
)
def test_the_passages_of_every_context_column_are_used(written, content):
    assert read(written(content)) == [("a\n\nb\n\nc", "r", None)]


def test_retrieved_chunks_of_sentences_go_before_the_ideal_context(written):
    row = {"context": "ideal", "retrieved_chunks": ["It opens at nine."], "response": "r"}
    assert read(written(json.dumps(row))) == [("It opens at nine.", "r", None)]


@pytest.mark.parametrize("key", ["results", "calls"])
def test_a_list_of_metrics_is_no_second_list_of_rows(written, key):
    assert read(written(json.dumps({"metrics": [{"name": "f1", "value": 0.5}], key: ROWS}))) == READ


def test_columns_that_are_keyed_by_row_are_joined_by_their_keys(written):
    columns = {"context": {"0": "a", "1": "b"}, "response": {"1": "B", "0": "A"}}
    assert read(written(json.dumps(columns))) == [("a", "A", None), ("b", "B", None)]


def test_nameless_columns_and_broken_rows_keep_their_cells(written):
    lines = [",,id,context,response", "a,b,1,c,r", "d,e,2,c, too,r", 'f,g,3,"c"x,r']
    rows = [record.row for record in UserFile(written("\n".join(lines)), FileOptions())]
    assert [list(row.values()) for row in rows] == [lines[1].split(","), lines[2].split(","), [lines[3]]]
    assert list(rows[1]) == ["Unnamed: 0", "Unnamed: 1", "id", "context", "response", "Unnamed: 5"]


def test_only_our_own_sheets_lose_the_mark_before_a_formula(written):
    rows = [["context", "response", "sopo_status"], ["c", "'- r", ""], ["c", "''- r", ""], ["c", "'r", ""]]
    assert [texts[1] for texts in read(written(as_csv(rows)))] == ["- r", "'- r", "'r"]
    assert read(written(as_csv(row[:2] for row in rows)))[0][1] == "'- r"


def test_parquets_own_values_are_kept_beside_their_text(tmp_path):
    row = {"context": "c", "response": "r", "day": date(1978, 5, 1), "fee": Decimal("1.50"), "raw": [b"\xff"]}
    parquet.write_table(table := pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    (record,) = file = UserFile(tmp_path / "a.parquet", FileOptions())
    assert (record.original, record.row["day"], file.schema) == (row, "1978-05-01", table.schema)


def test_a_context_that_is_merged_down_serves_each_row_and_a_merged_response_none(tmp_path):
    rows = [["response", "context"], ["r", "c"], ["s"], [], ["t"], ["u", "d"], [None, "e"]]
    book = load_workbook(path := workbook(tmp_path / "a.xlsx", logs=rows))
    book["logs"].merge_cells("B2:B4")
    book["logs"].merge_cells("A6:A7")
    book.save(path)
    first, second, third, *others = read(path)
    assert (first, second, "row 5: no context" in third) == (("c", "r", None), ("c", "s", None), True)
    assert ["its response is merged" in error for error in others] == [True, True]


@pytest.mark.parametrize(
    ("name", "start", "piece"),
    [
        ("a.json", '[{"response": "r", "context": "', "aaaa"),
        ("a.json", '[{"response": "r", "context": "', 'a\\"\\\\'),
        ("a.csv", "response,context\nr,", "aaaa"),
    ],
)
def test_a_huge_field_is_refused_before_it_is_read_whole(written, monkeypatch, name, start, piece):
    monkeypatch.setattr(FileOptions, "row_limit", 200_000)
    path = written(gzip.compress((start + piece * 2_000_000).encode()), f"{name}.gz")
    tracemalloc.start()
    try:
        with pytest.raises(
            InputError, match=r"(row 1: a field|line 2: the row) is over the limit of 200,000 ch"
        ):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()


def test_a_huge_field_in_parquet_is_refused_by_its_stated_size(tmp_path, monkeypatch):
    monkeypatch.setattr(FileOptions, "row_limit", 100)
    parquet.write_table(pyarrow.table({"context": ["c" * 999], "response": ["r"]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="parquet: a row is over the limit of 100 characters"):
        read(tmp_path / "a.parquet")


def test_ctrl_c_while_json_is_streamed_is_no_fault_of_the_file():
    class Interrupted(io.StringIO):
        def read(self, size):
            return super().read(size) or signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        list(json_records(Interrupted('[{"a": 1}, '), "a", FileOptions(), {}))


@pytest.mark.parametrize("shift", range(14))
def test_an_emoji_survives_wherever_the_stream_divides_it(shift):
    text = "a" * (2**16 - 10 - shift) + "\\🙂\\"
    (record,) = json_records(io.StringIO(json.dumps([{"a": text}])), "a", FileOptions(), {})
    assert record.row == {"a": text}


@pytest.mark.timeout(60)  # a guard against a hang
def test_blank_columns_change_nothing(written, tmp_path):
    assert read(written(as_csv([row + [""] * 5000 for row in CELLS + CELLS[1:] * 24]))) == READ * 25
    book = load_workbook(path := workbook(tmp_path / "a.xlsx", logs=CELLS))
    book["logs"]["XFD1"].number_format = book["logs"]["A9"].number_format = "0%"
    book.save(path)
    assert read(path) == READ


def test_spreadsheet_errors_and_formulas_without_values_are_failed_rows(tmp_path):
    rows = [["context", "response"], ["#N/A", "#N/A"], ["=A2", "=B2"], ["c", "#REF!"], ["c", "r"]]
    *errors, last = read(workbook(tmp_path / "a.xlsx", logs=rows))
    causes = [
        "row 2: `response` is missing",
        "row 3: its formulas have no values",
        "row 4: `response` is missing",
    ]
    assert ([cause in error for cause, error in zip(causes, errors, strict=True)], last) == (
        [True] * 3,
        ("c", "r", None),
    )


def test_a_replacement_character_that_a_model_wrote_is_utf8(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"context": "Red.", "response": "It is\ufffd red.", "spans": []}\n', encoding="utf-8")
    assert [example.response for example in load_examples(str(path))] == ["It is\ufffd red."]


def test_a_placeholder_inside_a_printed_list_is_an_empty_context():
    assert is_nothing("['#N/A']") and is_nothing('{"#N/A"}') and not is_nothing("['#N/A', 'Paris']")
