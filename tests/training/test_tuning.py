"""Going on from a trained tagger: what is kept, what is learnt, and what is reported."""

import json
from dataclasses import replace

import pytest

from sopo import InputError
from sopo.config_files import load_config
from sopo.core.detection import Judged, scored
from sopo.core.example import Span
from sopo.engines.encoder import Weights
from sopo.eval.threshold import best_threshold
from sopo.models.card import is_english_only
from sopo.models.predictors.words import at_threshold
from sopo.training.tagger.data import read_tagger_inputs
from sopo.training.tagger.validation import StartingTagger
from sopo.training.validation import validate_predictor
from tests.support.examples import BRIDGE, CLEAN, row, save
from tests.support.models import write_tagger
from tests.support.runs import flags, same_weights

YEAR, SENTENCE = Span(21, 25), Span(0, 26)


def examples(name, count):
    """Every other one has an error."""
    return [replace([BRIDGE, CLEAN][n % 2], id=f"{name} {n}", source_id=f"{name} {n}") for n in range(count)]


def judged(example, chances):
    return Judged.of((), [scored(example.response, span, chance) for span, chance in chances.items()])


class Flagger:
    """Stands for a model. It flags one span in rows with an error, and perhaps a letter in the others."""

    def __init__(self, span, alarms=False, misses="nothing"):
        self.span, self.alarms, self.misses = span, alarms, misses

    async def predict(self, example, seed, group=""):
        chances = {self.span: 1.0} if example.spans else {Span(0, 1): float(self.alarms)}
        found = judged(example, {} if example.id.startswith(self.misses) else chances)
        return at_threshold(found, 0.5, example.response)


@pytest.mark.parametrize(
    ("rival", "shortfall"),
    [
        (Flagger(YEAR), ""),
        (Flagger(SENTENCE), "validation span F1 went from 26.67 to 26.67"),
        (Flagger(YEAR, alarms=True), "validation case F1 went from 100.00 to 66.67"),
        (Flagger(YEAR, misses="earlier"), "span F1 on the earlier data went from 26.67 to 0.00"),
        (Flagger(YEAR, misses="earlier 38"), ""),  # one row may be chance
    ],
)
def test_a_model_must_gain_span_f1_and_lose_neither_case_f1_nor_the_earlier_data(rival, shortfall):
    validation = examples("validation", 8)
    start = StartingTagger(Flagger(SENTENCE), validation, examples("earlier", 40))
    assert start.shortfall(rival, validate_predictor(rival, validation, {}, None).record) == shortfall


def test_the_threshold_is_chosen_among_those_that_keep_case_f1():
    found = {BRIDGE.id: judged(BRIDGE, {Span(21, 22): 0.9, Span(22, 25): 0.1})}
    found[CLEAN.id] = judged(CLEAN, {Span(0, 1): 0.2})
    assert best_threshold([BRIDGE, CLEAN], found) < 0.1
    assert 0.2 < best_threshold([BRIDGE, CLEAN], found, least_case_f1=1.0) < 0.9
    assert 0.2 < best_threshold([BRIDGE, CLEAN], found, error_share=0.02) < 0.9
    assert best_threshold([BRIDGE, CLEAN], found, error_share=0.5) == best_threshold([BRIDGE, CLEAN], found)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A tagger that flags every token."""
    folder = tmp_path_factory.mktemp("start")
    write_tagger(folder, window=256)
    card = {"prompt": "{{ passages | join }}", "thinking": False, "max_tokens": 0, "answer": "tags"}
    (folder / "sopo.json").write_text(json.dumps({"format_version": 1, **card, "threshold": 0.0}))
    (folder / "README.md").write_text("---\nlanguage: en\n---\n")
    return folder


def rows(split, count, spans):
    return [
        row(f"{split} {n}", context=f"{split} {n}", response="abc", spans=spans, split=split)
        for n in range(count)
    ]


def settings(start, data):
    return {"student.model": str(start), "data.source": str(data), "eval.earlier": ""}


@pytest.mark.slow
def test_a_worse_model_does_not_replace_the_starting_one(sopo, start, tmp_path):
    data = rows("train", 4, [[0, 1]]) + rows("validation", 2, [[0, 3]]) + rows("test", 6, [])
    given = settings(start, save(tmp_path / "rows.jsonl", data)) | {"learner.frozen_layers": 0}
    code, output, _ = sopo("train", "tune", *flags(given), "--out", tmp_path / "run")
    assert (code, "did not beat the starting model" in output) == (0, True)
    assert same_weights(tmp_path / "run/model", start)
    assert not same_weights(tmp_path / "run/sft/last", start)
    assert json.loads((tmp_path / "run/model/sopo.json").read_text())["threshold"] == 0
    assert is_english_only(str(tmp_path / "run/model"))
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["span_f1"]["final"], summary["false_alarm_rate"]["final"]) == (None, 1)
    assert "All 6 held-out rows are faithful" in output and "gain" not in output


def job_of(start, data, folder):
    return read_tagger_inputs(load_config("tune", settings(start, save(folder / "rows.jsonl", data))))


def test_validation_rows_that_are_all_faithful_are_refused(start, tmp_path):
    with pytest.raises(InputError, match="no validation row has a span"):
        job_of(start, rows("train", 4, [[0, 1]]) + rows("validation", 2, []), tmp_path)


def test_a_tagger_that_learns_another_language_is_not_kept_to_english(start, tmp_path):
    french = row("french", response="Le pont a été ouvert en 1987 et il est peint en vert depuis longtemps.")
    job = job_of(start, [french, *rows("validation", 2, [[0, 1]]), *rows("test", 2, [])], tmp_path)
    assert job.only_language == ""


def test_earlier_rows_that_the_run_trains_on_are_refused(sopo, start, tmp_path):
    data = rows("train", 4, [[0, 1]]) + rows("validation", 2, [[0, 1]]) + rows("test", 2, [])
    earlier = save(tmp_path / "earlier.jsonl", [data[0] | {"split": "test"}])
    given = settings(start, save(tmp_path / "rows.jsonl", data)) | {"eval.earlier": earlier}
    code, _, errors = sopo("train", "tune", *flags(given), "--out", tmp_path / "run")
    assert (code, "id train 0: this run trains" in errors) == (2, True)


def test_a_long_row_is_learnt_beside_the_windows_that_bear_on_it(start, tmp_path):
    context = "The bridge is green. " + "x " * 300 + "Tolls cost 5 dollars."
    long = row(
        "long", context=context, response="Tolls cost 9 dollars. The bridge is green.", spans=[[11, 12]]
    )
    job = job_of(start, [long, *rows("validation", 2, [[0, 1]]), *rows("test", 2, [])], tmp_path)

    tokenizer = Weights(str(start)).tokenizer()

    def decode(ids):
        return "".join(tokenizer.convert_ids_to_tokens(ids)).replace("Ġ", " ")

    def read(each):
        tokens = [each.ids[place - 1] for place in each.trained]
        flagged = [token for token, verdict in zip(tokens, each.verdicts, strict=True) if verdict]
        return decode(tokens).strip(), decode(flagged), decode(each.ids).split("[SEP]")[0]

    tolls, bridge = map(read, job.sft_rows[0])
    assert tolls[:2] == ("Tolls cost 9 dollars.", "9") and "Tolls cost 5 dollars." in tolls[2]
    assert bridge[:2] == ("The bridge is green.", "") and "The bridge is green." in bridge[2]
    assert job.details["skipped"] == [] and all(len(each.ids) <= 256 for each in job.sft_rows[0])
