import json
import shutil
import sys

import pytest
from fastapi.testclient import TestClient

from sopo import Detector, InputError
from sopo.core.files import write_record
from sopo.detect.checker import Checker, CheckOptions
from sopo.detect.server.app import ServerOptions, make_app
from tests.support.examples import CONTEXT, RESPONSE, row, save


@pytest.mark.parametrize(
    "config",
    [
        {"architectures": ["BertForTokenClassification"], "id2label": {0: "O", 1: "B-PER", 2: "I-PER"}},
        {"architectures": ["BertForSequenceClassification"], "id2label": {0: "NEGATIVE", 1: "POSITIVE"}},
        {"architectures": ["ModernBertForMaskedLM"], "model_type": "modernbert"},
        {"architectures": ["BertModel"], "model_type": "bert"},
        {"architectures": ["T5ForConditionalGeneration"], "model_type": "t5"},
    ],
)
def test_other_models_are_refused_with_the_kinds_that_are_taken(config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(
        InputError, match=f"is a {config['architectures'][0]}.*an entailment model, word-overlap"
    ):
        Detector(tmp_path)


def test_word_overlap_needs_no_model(sopo):
    added = "Seven famous Danish architects designed its towers."
    code, output, _ = sopo(
        "detect", "--model", "word-overlap", "--context", CONTEXT, "--response", f"{CONTEXT} {added}"
    )
    assert code == 0 and f"48-99: {added}" in output


def test_word_overlap_does_not_pass_what_it_cannot_read():
    assert Detector("word-overlap").detect(CONTEXT, "大桥是七位著名的丹麦建筑师设计的。").failure == "input"


@pytest.mark.parametrize(
    "text",
    [
        "Le pont a ouvert en 1987.",
        "Oui, le magasin est ouvert.",
        "Die Brücke wurde 1987 eröffnet.",
        "El puente se abrió en 1987.",
        "Most został otwarty w 1987 roku.",
        "Мост открыли в 1987 году.",
    ],
)
def test_word_overlap_refuses_another_language_in_either_field(text):
    detector = Detector("word-overlap")
    assert "the response is in" in detector.detect(CONTEXT, text).error
    assert "the context is in" in detector.detect(text, RESPONSE).error


@pytest.mark.parametrize(
    "text",
    [
        "Yes.",
        "1987",
        "mud or sand",
        "Total: 45 euros plus tax",
        "Ingredients: pasta, pesto, mozzarella, salami, ricotta.",
        "Toppings: pesto, mozzarella, salami, ricotta, pancetta, gorgonzola, prosciutto, mortadella, rucola.",
        "Ludwig van Beethoven, Leonardo da Vinci",
        "Gabriel García Márquez",
        "ibuprofen, paracetamol, metformin, aspirin",
        '{"name": "Café de la Paix", "stars": 4}',
        "for i in range(10): print(i)",
        "The sign says 大桥, which means bridge.",
    ],
)
def test_short_english_names_records_and_code_are_read(text):
    assert Detector("word-overlap").detect(text, text).status == "clean"


async def later(example):
    return ["1987"]


async def nested(example):
    return [span.text for span in Detector(later).detect(example.context, example.response).spans]


@pytest.mark.parametrize("function", [lambda _: ["1987"], lambda _: [(21, 23), (22, 25)], later, nested])
def test_a_function_gives_quotes_or_offsets(function):
    (span,) = Detector(function).detect(CONTEXT, RESPONSE).spans
    assert (span.start, span.end, span.score, span.evidence) == (21, 25, None, CONTEXT)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _: None, "must return a list"),
        (lambda _: "1987", "must return a list"),
        (lambda _: [(0, 999)], "outside the response"),
        (lambda _: sys.exit(1), "SystemExit"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_never_clean(function, cause):
    found = Detector(function).detect(CONTEXT, RESPONSE)
    assert found.status == "error" and cause in found.error


def test_belief_trees_work_wherever_a_detector_does(sopo, tiny, endpoint, tmp_path):
    endpoint.answer = lambda request: '{"entailment": 2, "contradiction": 90}'
    run = tmp_path / "run"
    shutil.copytree(tiny(), run / "generator/model")
    judge = f'backend = "openai"\nmodel = "m"\nbase_url = "{endpoint.url}"\n'
    settings = 'btprop.kinds = ["paraphrases"]\nrollout.max_turn_tokens = 2\n'
    (run / "config.toml").write_text(f"{settings}[judge]\n{judge}[entailment]\n{judge}")
    fit = {"emissions": {"slope": 1.0, "middle": 0.0}, "blend_weight": 0.0, "judge": "m"}
    write_record(run / "calibration.json", fit)

    assert Detector(run).detect(CONTEXT, RESPONSE).spans[0].text == "The bridge opened in 1987."
    data, flags = save(tmp_path / "rows.jsonl", [row()]), ["--model", run, "--json"]
    assert json.loads(sopo("detect", data, "--out", tmp_path / "out.jsonl", *flags)[1])["rate"] == 1
    assert json.loads(sopo("eval", "--data", data, "--out", tmp_path / "eval", *flags)[1])["case"]["f1"] == 1
    checker = Checker(CheckOptions(model=str(run)))
    checker.load()
    client = TestClient(make_app(checker, ServerOptions()), "http://127.0.0.1")
    assert client.post("/detect", json=row()).json()["status"] == "hallucinated"
