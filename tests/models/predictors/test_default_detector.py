"""The shipped weights, on sentences that they were not trained on."""

import os
import subprocess
import sys

import pytest

from sopo import Detector
from sopo.config import DEFAULT_DETECTOR
from sopo.engines.encoder import Encoder
from sopo.engines.exported.from_adapter import exported_folder
from sopo.engines.exported.running import ExportedEncoder
from sopo.models.card import folder_of
from sopo.models.weights import find_weights
from sopo.rl.packing import tagged_row
from tests.support.runs import ROOT

pytestmark = pytest.mark.slow

# Each is a context, a faithful response, and the words to replace in it to make it wrong.
OPPOSITES = [
    ("The footbridge was widened after the flood.", "They widened the footbridge.", "widened", "narrowed"),
    ("Orders for kayaks climbed 9% in spring.", "Kayak orders rose 9% in spring.", "rose", "dropped"),
    ("Dogs are forbidden on the upper deck.", "Dogs are banned on the upper deck.", "banned", "welcome"),
    ("The jury found the baker innocent.", "The baker was acquitted.", "acquitted", "convicted"),
]
ROLES = [
    ("The tenant sued the landlord over the roof.", "The tenant brought the lawsuit.", "tenant", "landlord"),
    (
        "The cellist tunes pianos. The drummer repairs clocks.",
        "The drummer fixes clocks.",
        "drummer",
        "cellist",
    ),
    ("A locker costs $4 and a towel costs $2.", "You pay $4 for a locker.", "locker", "towel"),
    ("Norway lent the statue to Chile.", "The statue was borrowed by Chile.", "Chile", "Norway"),
]
MAGNITUDES = [
    ("The dam cost $7.3 billion to build.", "Building the dam cost $7.3 billion.", "billion", "million"),
    ("Each tablet contains 40 mg of zinc.", "A tablet has 40 mg of zinc.", "mg", "grams"),
    ("The glue dries in 20 minutes.", "The glue needs 20 minutes to dry.", "minutes", "hours"),
]
REFORMATTED = [
    ("The reef is home to 5,600,000 fish.", "Some 5.6 million fish live on the reef.", "5.6", "8.1"),
    ("The last ferry leaves at 21:30.", "The final ferry departs at 9:30 pm.", "9:30", "7:30"),
    ("The permit expires on 2031-04-09.", "The permit runs out on April 9, 2031.", "April", "October"),
    ("The choir has 14 altos.", "There are fourteen altos in the choir.", "fourteen", "nineteen"),
]
CASES = OPPOSITES + ROLES + MAGNITUDES + REFORMATTED


@pytest.fixture(scope="module")
def detector():
    return Detector()


@pytest.mark.parametrize(("context", "faithful", "right", "wrong"), CASES)
def test_one_changed_word_is_a_contradiction(detector, context, faithful, right, wrong):
    assert detector.detect(context, faithful).status == "clean"
    spans = detector.detect(context, faithful.replace(right, wrong)).spans
    assert [span.kind for span in spans if wrong in span.text] == ["contradicted"]


def test_these_sentences_are_not_in_the_training_texts():
    texts = "".join(path.read_text() for path in (ROOT / "data/detector_rows/texts").glob("*.txt"))
    assert texts and [context for context, *_ in CASES if context in texts] == []


def test_an_addition_is_unmentioned_and_its_evidence_is_the_closest_line(detector):
    context = "The orchard grows pears. The mill grinds rye."
    [span] = detector.detect(context, "The mill grinds rye and was built by monks.").spans
    assert ("monks" in span.text, span.kind, span.evidence) == (True, "unmentioned", "The mill grinds rye.")


def test_a_citation_of_the_wrong_passage_is_flagged(detector):
    passages = ["The orchard grows pears and plums.", "The mill grinds rye every Friday."]
    assert detector.detect(passages, "Rye is ground at the mill on Fridays [2].").status == "clean"
    spans = detector.detect(passages, "Rye is ground at the mill on Fridays [1].").spans
    assert [(span.text, span.kind) for span in spans] == [("[1]", "citation")]


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_its_onnx_form_agrees_with_torch(int8, tolerance):
    """If this fails, run data/write_outline.py."""
    weights = find_weights(DEFAULT_DETECTOR)
    exported = ExportedEncoder(exported_folder(folder_of(DEFAULT_DETECTOR), int8), on_gpu=False)
    text = "A café\tsells ½ a ﬁg [SEP] 東京.\n\n" + " ".join(context for context, *_ in CASES) * 4
    assert exported.vocabulary.tokens(text) == weights.vocabulary().tokens(text)
    context = exported.vocabulary.encode(text).ids
    ids = context + exported.vocabulary.encode("The baker was convicted, and the dam cost $7.").ids[1:]
    row = tagged_row(ids, dict.fromkeys(range(len(context), len(ids)), 0), shares_opening=True)
    assert len(context) > 512  # the furthest distance that has a bucket of its own
    [ours], [theirs] = exported.distributions([row]), Encoder(weights.load("fp32")).distributions([row])
    assert ours == [pytest.approx(labels, abs=tolerance) for labels in theirs]


def test_it_imports_neither_torch_nor_transformers():
    command = ["-X", "importtime", "-m", "sopo", "detect", "--context=It is red.", "--response=It is blue."]
    result = subprocess.run(
        [sys.executable, *command],
        capture_output=True,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "onnxruntime" in imported
    assert not imported & {"torch", "transformers"}


def test_it_works_where_the_cache_cannot_be_written(detector, tmp_path, monkeypatch):
    (tmp_path / "sopo").write_text("a file where the folder would be")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    row = ("The mill grinds rye.", "The mill grinds oats.")
    assert Detector().detect(*row) == detector.detect(*row)


def test_another_language_gets_no_verdict(detector):
    found = detector.detect("The mill grinds rye.", "Le moulin est fermé depuis la fin de la guerre.")
    assert found.status == "error" and "reads only English" in found.error
