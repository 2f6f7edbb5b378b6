"""The rules around a reader's model. A stand-in for the model doubts the words that its context lacks."""

import asyncio
import re

import pytest

from sopo.core.example import Example, Passages
from sopo.core.prompts import tagger_prompt
from sopo.data.labelled import labelled_row, read_labelled
from sopo.engines.encoder import Weights
from sopo.models.predictors.reader import Reader
from sopo.models.predictors.reader_input import ReaderInput
from tests.support.examples import save
from tests.support.models import write_tagger

TOWER, GATE = "The old tower is red.", "The east gate is blue."


class Literal:
    """Calls a new number contradicted, and another new word unmentioned. It half doubts "very"."""

    is_on_gpu, takes_batches = False, True

    def __init__(self, tokenizer):
        self.tokenizer, self.contexts, self.tokens = tokenizer, [], 0

    def distributions(self, rows):
        return [self._of(row) for row in rows]

    def _text(self, ids):
        return "".join(map(self.tokenizer.id_to_token, ids)).replace("Ġ", " ").replace("Ċ", "\n")

    def _of(self, row):
        context, response = self._text(row.ids[: row.opening]), self._text(row.ids[row.opening : -2])
        self.contexts.append(context)
        self.tokens += len(row.ids)
        labels = [[1.0, 0.0, 0.0]] * len(response)
        for word in re.finditer(r"\w+", response):
            if word[0].lower() not in re.findall(r"\w+", context.lower()):
                new = [0.1, 0.0, 0.9] if word[0].isdigit() else [0.2, 0.8, 0.0]
                labels[word.start() : word.end()] = [[0.6, 0.4, 0.0] if word[0] == "very" else new] * len(
                    word[0]
                )
        return labels


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Weights(write_tagger(tmp_path_factory.mktemp("reader"))).vocabulary()


@pytest.fixture(scope="module")
def reader_input(vocabulary):
    return ReaderInput(tagger_prompt("reader"), vocabulary)


@pytest.fixture
def model(vocabulary):
    return Literal(vocabulary.tokenizer)


@pytest.fixture
def flags(reader_input, model):
    def run(passages, response, question=None):
        example = Example(id="", context=Passages.of(passages), response=response, question=question)
        found = asyncio.run(Reader(reader_input, model, 0.5).predict(example, 0))
        assert found.status == ("hallucinated" if found.spans else "clean")
        return [(span.text, span.kind) for span in found.spans]

    return run


def test_each_span_has_its_kind(flags):
    found = flags(["It opened in 1978."], "It reopened in 1987")
    assert found == [("reopened", "unmentioned"), ("1987", "contradicted")]


def test_a_half_doubted_word_joins_a_span_but_makes_none(flags):
    assert flags([TOWER], "The very old tower is very tall") == [("very tall", "unmentioned")]


def test_asides_are_never_flagged(flags):
    response = "Great question!\n## Colours\nThe tower is green\nAnything else? I hope this helps."
    assert flags([TOWER], response) == [("green", "unmentioned")]


def test_a_copy_of_the_context_needs_no_model(flags, model):
    context = " ".join(f"Room {number} is free." for number in range(3000))
    assert flags([context, GATE], f"{context} {GATE}") == [] and not model.contexts


def test_a_copied_sentence_is_read_if_it_follows_other_words(flags, model):
    flags([f"{TOWER} It is closed.", GATE], f"{GATE} It is closed.")
    assert model.contexts


@pytest.mark.parametrize(
    ("mark", "is_wrong"), [("[1]", False), ("[2]", True), ("[1][2]", False), ("[2, 3]", True), ("[4]", True)]
)
def test_a_citation_must_point_at_the_support(flags, mark, is_wrong):
    found = flags([TOWER, GATE, "The wall is long."], f"The tower is red {mark}.")
    assert found == ([(mark, "citation")] if is_wrong else [])


def test_a_sentence_from_the_middle_of_a_passage_is_read(flags, model):
    flags(["Is parking free? Yes. Are dogs allowed? No."], "Yes.", "Are dogs allowed?")
    assert model.contexts


def test_a_citation_after_the_full_stop_or_in_a_refusal(flags):
    assert flags([TOWER, GATE], "The tower is red. [2] Anything else?") == [("[2]", "citation")]
    assert flags([TOWER, GATE], "The passages do not mention the gate [1]. The tower is red.") == []


def test_a_long_tables_rows_come_with_its_header(flags, model):
    table = "| place | width |\n" + "\n".join(f"| shed{number} | {number} |" for number in range(300))
    flags([table], "The 250 is known.")
    assert "| place | width |" in model.contexts[0] and "shed250" in model.contexts[0]


def test_a_reward_can_have_the_asides_read(reader_input, model):
    example = Example(id="", context=TOWER, response="Is the tower green?", reads_asides=True)
    found = asyncio.run(Reader(reader_input, model, 0.5).predict(example, 0))
    assert [span.text for span in found.spans] == ["green"]


def test_saved_labels_keep_what_citations_count(tmp_path):
    example = Example(id="a", context=f"Be brief. {TOWER}", response=TOWER, citable=(TOWER, ""))
    [read] = read_labelled(save(tmp_path / "rows.jsonl", [labelled_row(example)])).train
    assert (read.citable, read.columns) == ((TOWER, ""), {})


def test_an_unsupported_claim_is_no_fault_of_its_citation(flags):
    assert flags([TOWER, GATE], "The tower is green [1].") == [("green", "unmentioned")]


def test_unrelated_passages_never_reach_the_model(flags, model):
    unrelated = ["Bees gather nectar from spring flowers.", "Knead bread dough until smooth."]
    flags([TOWER], "The tower is green.")
    flags([unrelated[0], TOWER, unrelated[1]], "The tower is green.")
    assert model.contexts[0] == model.contexts[1]


def test_a_long_context_gives_its_closest_lines_to_one_pass(flags, model):
    filler = " ".join(f"Shelf {number} holds maps." for number in range(2000))
    found = flags([f"{filler} The annex is new. It opened in 1978. {filler}"], "The annex opened in 2079")
    assert found == [("2079", "contradicted")]
    assert len(model.contexts) == 1 and model.tokens < ReaderInput.window


def test_a_long_response_and_question_are_read_to_their_ends(flags):
    question = "Is it lemon? " + "Well? " * 100
    found = flags([TOWER], "Pink tower. " + "The tower is lemon. " * 100 + "The tower is 7", question)
    assert found == [("Pink", "unmentioned"), ("7", "contradicted")]
