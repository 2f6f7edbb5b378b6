"""The fixtures here are invented rows in each benchmark's native form."""

import json

import pytest

from sopo import InputError, load_examples
from sopo.data.sources import load_dataset
from tests.support.endpoint import completion
from tests.support.examples import save

MARK = "\u043a\u0438"
CLAIMS = [
    {
        "dataset": subset,
        "doc": f"Document {index}.",
        "claim": claim,
        "label": label,
        "contamination_identifier": "x",
    }
    for index, (subset, claim, label) in enumerate(
        [
            *[("Wice", "fine", 1)] * 3,
            *(("Wice", "wrong", 0), ("Wice", "subtle", 0), ("Reveal", "fine", 1), ("Reveal", "wrong", 0)),
            ("RAGTruth", "subtle", 0),
        ]
    )
]


def solution(signs, problem="Ann has 2 - 1 cats. How many?"):
    steps = [f"Step {number}: 2 - 1 = {number} + 0" for number in range(1, len(signs) + 1)]
    marked = [
        "\n".join(f"{step} {m}" for step, m in zip(steps, ms, strict=True))
        for ms in ([MARK] * len(signs), signs)
    ]
    return {"input": f"{problem} {marked[0]}", "label": f"{problem} {marked[1]}", "task": "GSM8K"}


def test_math_shepherd_marks_the_wrong_steps_and_takes_a_fixed_sample(tmp_path):
    source = f"math-shepherd:{save(tmp_path / 'math-shepherd.jsonl', [solution('+-+-')] * 700)}"
    examples = load_examples(source)
    assert (len(examples), examples) == (614, load_examples(source))
    assert examples[0].context == "Ann has 2 - 1 cats. How many?"
    assert examples[0].quotes == ["Step 2: 2 - 1 = 2 + 0", "Step 4: 2 - 1 = 4 + 0"]
    assert MARK not in examples[0].response and "not the paper's" in load_dataset(source).provenance["sample"]


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("math-shepherd", solution("+?"), "`label` must be `input`"),
        ("math-shepherd", solution("+") | {"input": "No steps."}, "`input` must be a problem"),
        ("aggrefact", CLAIMS[0] | {"label": "yes"}, "`label` must be 1"),
        ("halueval", CLAIMS[0], "expected right_answer"),
        ("psiloqa", CLAIMS[0], "`wiki_passage` is missing"),
    ],
)
def test_a_bad_row_in_a_local_file_is_named(tmp_path, name, row, cause):
    with pytest.raises(InputError, match=f"bad.jsonl, line 1: {cause}"):
        load_examples(f"{name}:{save(tmp_path / 'bad.jsonl', [row])}")


def test_eval_gives_each_set_its_own_metric(sopo, endpoint, tmp_path):
    from pyarrow import Table, parquet

    (tmp_path / "data").mkdir()
    parquet.write_table(Table.from_pylist(CLAIMS), tmp_path / "data" / "test-00000-of-00001.parquet")
    parquet.write_table(Table.from_pylist(CLAIMS[:1]), tmp_path / "data" / "dev-00000-of-00001.parquet")
    pair = {"knowledge": "k", "question": "q", "right_answer": "fine", "hallucinated_answer": "wrong"}
    sources = [
        f"aggrefact:{tmp_path / 'data'}",
        f"math-shepherd:{save(tmp_path / 'm.jsonl', [solution('+--')])}",
        f"halueval:{save(tmp_path / 'qa_data.json', [pair, pair | {'right_answer': 'mute'}])}",
    ]

    def answer(request):
        text = request["messages"][0]["content"].partition("Response: ")[2]
        quotes = [quote for quote in ("wrong", "Step 2: 2 - 1 = 2 + 0") if quote in text]
        return completion("No." if "mute" in text else json.dumps({"hallucination list": quotes}))

    endpoint.answer = answer
    options = ["--model=m", "--base-url", endpoint.url, "--prompt=brief", "--out", tmp_path / "out", "--json"]
    code, output, _ = sopo("eval", *options, "--data", *sources)
    found = [(result["metric"], result["mean"]) for result in json.loads(output)["sets"].values()]
    assert code == 0
    assert found == [
        ("balanced_accuracy", (0.75 + 1) / 2),
        ("span_f1", pytest.approx(2 / 3)),
        ("accuracy", 0.75),
    ]
    assert json.loads((tmp_path / "out/aggrefact/scores.json").read_text())["span"] is None
    assert sopo("prepare", sources[0], "--out", tmp_path / "prepared")[0] == 2


def test_from_the_hub_a_bad_row_is_left_out_and_listed(monkeypatch, capsys):
    import datasets

    def hub(repository, subset, split):
        assert (repository, split) == ("peiyi9979/Math-Shepherd", "train")
        return datasets.Dataset.from_list([solution("+-"), solution("?")])

    monkeypatch.setattr(datasets, "load_dataset", hub)
    dataset = load_dataset("math-shepherd")
    assert (len(dataset.test), len(dataset.provenance["skipped"])) == (1, 1)
    assert "leaving out 1 unusable" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (
            FileNotFoundError("Dataset 'x' is a gated dataset on the Hub."),
            "Accept its terms .* `hf auth login`",
        ),
        (ConnectionError("Couldn't reach 'x' on the Hub"), "Download its files .* aggrefact:PATH"),
    ],
)
def test_a_gated_or_unreachable_set_says_what_to_do(monkeypatch, error, advice):
    def hub(*_, **__):
        raise error

    monkeypatch.setattr("datasets.load_dataset", hub)
    with pytest.raises(InputError, match=advice):
        load_examples("aggrefact")


def test_the_real_files(real_data):
    psiloqa, halueval = (load_examples(f"{name}:{real_data / name}") for name in ("psiloqa", "halueval"))
    assert (len(psiloqa), sum(example.hallucinated for example in psiloqa)) == (50, 49)
    assert (len(halueval), sum(example.hallucinated for example in halueval)) == (5004, 2502)
    assert {example.task for example in halueval} == {"qa", "dialogue", "summarization"}


def test_a_training_file_is_not_taken_for_the_test_split_and_missing_tasks_are_named(tmp_path):
    save(tmp_path / "train.jsonl", CLAIMS)
    with pytest.raises(InputError, match="named for `test`"):
        load_examples(f"aggrefact:{tmp_path}")
    save(
        tmp_path / "summarization_data.json",
        [{"document": "d", "right_summary": "a", "hallucinated_summary": "b"}],
    )
    assert load_dataset(f"halueval:{tmp_path}").provenance["missing_tasks"] == ["qa", "dialogue"]
