import json
import re
import shutil

import pytest
import torch
from transformers import AutoModelForTokenClassification

from sopo import Detector, Example, InputError
from sopo.core.files import shipped
from sopo.detect.detector import start_checking
from sopo.detect.inputs import Turn
from sopo.engines.encoder import Encoder, Weights
from tests.support.examples import CONTEXT, RESPONSE, row, save
from tests.support.models import write_tagger


@pytest.fixture(scope="module", params=["modernbert", "bert"])
def tagger(request, tmp_path_factory):
    return write_tagger(tmp_path_factory.mktemp("tagger"), request.param)


@pytest.fixture
def literal(tmp_path, monkeypatch):
    """A tagger with a window of 400 tokens that flags the characters which its prompt lacks."""

    def probabilities(self, rows):
        passes.extend(rows)
        return [[0.1 if token in set(ids[: ids.index(2)]) else 0.9 for token in ids] for ids in rows]

    passes = []
    monkeypatch.setattr(Encoder, "probabilities", probabilities)
    return Detector(write_tagger(tmp_path, window=400)), passes


def test_a_batch_has_the_probabilities_of_transformers(tagger):
    stock = AutoModelForTokenClassification.from_pretrained(tagger, attn_implementation="eager").eval()
    torch.manual_seed(0)
    rows = [torch.randint(3, 250, [length]).tolist() for length in (1, 7, 8, 9, 16, 17, 100)]
    for ids, ours in zip(rows, Encoder(Weights(str(tagger)).load("fp32")).probabilities(rows), strict=True):
        assert ours == pytest.approx(
            stock(torch.tensor([ids])).logits[0].softmax(-1)[:, 1].tolist(), abs=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("question", [None, "When did it open?"])
@pytest.mark.parametrize("passages", [[CONTEXT], ["Two.\n\nParagraphs.", CONTEXT, "${x} {{ y }}"]])
def test_the_flagged_words_are_those_of_the_lettucedetect_package(tagger, passages, question):
    from lettucedetect.detectors.transformer import TransformerDetector

    theirs = TransformerDetector(tagger).predict(passages, RESPONSE, question, output_format="spans")
    ours = Detector(tagger).detect(passages, RESPONSE, question).spans
    assert theirs
    for span in (span for span in theirs if span["text"].strip()):  # ours are widened to whole words
        start, end = span["end"] - len(span["text"].lstrip()), span["start"] + len(span["text"].rstrip())
        assert any(each.start <= start and end <= each.end for each in ours)
    for word in re.finditer(r"\w+", RESPONSE):
        is_flagged = any(span["start"] < word.end() and word.start() < span["end"] for span in theirs)
        assert is_flagged == any(span.start <= word.start() < span.end for span in ours)
    assert max(span.score for span in ours) <= max(span["confidence"] for span in theirs) + 1e-4


def test_numbered_passages_are_not_numbered_twice(tagger):
    detector = Detector(tagger, threshold=0)
    numbered, listed = (
        detector.detect(c, RESPONSE, "?") for c in ("passage 1:A.\n\npassage 2:B.", ["A.", "B."])
    )
    assert numbered.spans[0].agreement == listed.spans[0].agreement and numbered.score == listed.score


def test_the_threshold_moves_the_spans_and_not_the_score(tagger):
    low, high = (Detector(tagger, threshold=value).detect(CONTEXT, "Café 🙂 1987") for value in (0, 1))
    assert ([span.text for span in low.spans], high.status) == (["Café 🙂 1987"], "clean")
    assert 0 < low.score == high.score == low.spans[0].score < 1


def test_long_texts_are_read_to_their_ends(literal):
    detector, passes = literal
    context = "XX. " + "Aaaa. " * 170 + "YY. " + "Aaaa. " * 170 + "ZZ."
    found = detector.detect(context, "Q. " + "XX. YY. ZZ. " * 50 + "🙂 " + "XX. YY. ZZ. " * 50 + "W")
    assert [(span.start, span.text) for span in found.spans] == [(0, "Q"), (603, "🙂"), (1205, "W")]
    assert found.windows > 1 and max(map(len, passes)) <= 400


def test_a_long_context_costs_in_proportion(literal):
    detector, passes = literal
    found = detector.detect("Aaaa. " * 3333 + "ZZ.", "ZZ.")
    assert (found.status, found.score) == ("clean", 0.1)
    assert sum(map(len, passes)) < 1.6 * 20_000


def test_a_window_that_misses_an_error_does_not_clear_it(literal):
    found = literal[0].detect("It opened in 1977. " + "Aaaa. " * 170 + "Room 8.", "It opened in 1978.")
    assert [span.text for span in found.spans] == ["1978"]


def test_a_row_whose_passes_multiply_is_refused_unread(literal):
    detector, passes = literal
    found = detector.detect("Aaaa. " * 2000, "Aaaa. " * 2000)
    assert (found.failure, passes) == ("input", []) and "passes; check the response in" in found.error


def test_a_short_request_takes_its_turn_among_a_long_ones_passes(literal, monkeypatch):
    detector, lengths, waiting = literal[0], [], []

    short = Turn(Example(id="", context="A.", response="A."))

    def probabilities(rows):
        lengths.append(len(rows[0]))
        if len(lengths) == 1:
            waiting.append(start_checking(detector._checker, [short]))
        return [[0.1] * len(ids) for ids in rows]

    monkeypatch.setattr(detector._checker.load()._read, "_run", probabilities)
    detector.detect_batch([{"context": "Aaaa. " * 500, "response": "A."}] * 4)
    assert (waiting[0].result()[0].status, lengths.index(min(lengths)), len(lengths) > 20) == (
        "clean",
        1,
        True,
    )


@pytest.mark.parametrize(
    ("context", "response", "spans"),
    [
        ("in 87", "in 1987", ["1987"]),
        ("cost 1,200.0", "cost 1,250.0, cost", ["1,250.0"]),
        ("it's open", "it's Open's Zone.", ["Open's Zone."]),
        ("大桥是的", "大桥是红的", ["红"]),
    ],
)
def test_a_span_is_whole_words_without_outer_spaces(literal, context, response, spans):
    assert [span.text for span in literal[0].detect(context, response).spans] == spans


def test_a_tagger_reads_only_english_if_its_readme_says_so(tmp_path):
    folder, french = write_tagger(tmp_path), "Le pont a été construit par sept architectes."
    assert Detector(folder).detect(CONTEXT, french).status != "error"
    shutil.copy(shipped("detector") / "README.md", folder)
    assert "reads only English" in Detector(folder).detect(CONTEXT, french).error


def test_a_spelled_out_separator_stays_text(literal):
    detector, passes = literal
    detector.detect("a [SEP] b", "c [SEP] [CLS]")
    assert (passes[0].count(2), passes[0].count(1)) == (2, 1)


def test_a_question_that_fills_the_window_fails_its_row(literal):
    assert literal[0].detect(CONTEXT, RESPONSE, "a" * 500).failure == "input"


def test_no_length_runs_past_robertas_positions(tmp_path):
    detector = Detector(write_tagger(tmp_path, "roberta", window=258))
    assert [size for size in range(200, 210) if detector.detect("a" * size, "b").error] == []


def test_eval_ranks_by_its_scores(sopo, tagger, tmp_path):
    data = save(tmp_path / "rows.jsonl", [row("a"), row("b", response="It is green.", spans=[])])
    code, output, _ = sopo("eval", "--model", tagger, "--data", data, "--out", tmp_path / "eval", "--json")
    wrong, right = (Detector(tagger).detect(CONTEXT, text).score for text in (RESPONSE, "It is green."))
    assert code == 0
    assert json.loads(output)["ranking"]["brier"] == pytest.approx(
        ((1 - wrong) ** 2 + right**2) / 2, abs=1e-4
    )


@pytest.mark.parametrize("option", [{"samples": 3}, {"sampler": "vllm"}, {"max_tokens": 9}])
def test_an_option_that_would_be_ignored_is_refused(tagger, option):
    with pytest.raises(InputError, match=f"takes no {next(iter(option))}"):
        Detector(tagger, **option)
