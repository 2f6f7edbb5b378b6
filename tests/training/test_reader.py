import json

import pytest
import torch

from sopo import Detector
from sopo.cli import main
from sopo.core.example import Example, Span
from sopo.core.span_kinds import CONTRADICTED, EITHER_KIND, UNMENTIONED, labelled_spans
from sopo.rl.loss import reader_losses
from sopo.rl.packing import pack_of, tagged_row
from tests.support.examples import row, save
from tests.support.models import write_entailment_deberta

KINDS = {"777": "Evident Conflict", "ZZZ": "Subtle Baseless Info", "QQQ": "not known", "red": None}


def test_kinds_come_from_the_label_types_in_reading_order():
    def labels(names):
        spans = (Span(4, 5), Span(0, 1))
        example = Example(id="", context="", response="a b c", spans=spans, columns={"label_types": names})
        return [label for _, label in labelled_spans(example)]

    assert labels(["Subtle Conflict", "unmentioned"]) == [CONTRADICTED, UNMENTIONED]
    assert labels(["contradicted"]) == labels(None) == labels(["odd", 3]) == [EITHER_KIND] * 2


@pytest.mark.parametrize(("labels", "deciding"), [([0, 0, 0], 2), ([0, 1, 2], 1)])
def test_the_token_that_decides_a_verdict_weighs_most(labels, deciding):
    logprobs = torch.tensor([-0.1, -0.5, -2.0], requires_grad=True)
    pack = pack_of([tagged_row([5, 6, 7], dict(enumerate(labels)))])
    reader_losses(pack, [logprobs])[0].loss.backward()
    assert logprobs.grad.tolist() == [-17 if place == deciding else -1 for place in range(3)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    rows = []
    for split, sources in [("train", 10), ("validation", 2), ("test", 2)]:
        for source in range(sources):
            for word, kind in KINDS.items():
                labels = {"spans": [[6, 9]], "label_types": [kind]} if kind else {"spans": []}
                texts = {"context": f"{split} {source}", "response": f"it is {word}"}
                rows.append(row(f"{split}-{source}-{word}", split=split, **texts, **labels))
    data = ["--data.source", str(save(folder / "rows.jsonl", rows))]
    start = ["--student.model", write_entailment_deberta(folder / "start")]
    quick = ["--sft.epochs", "8", "--sft.batch_size", "8", "--sft.learning_rate", "1e-2"]
    assert main(["train", "reader", *data, *start, *quick, "--out", str(folder / "first")]) == 0
    start = ["--student.model", str(folder / "first/model/adapter"), "--eval.earlier", ""]
    assert main(["train", "tune", *data, *start, "--out", str(folder / "tuned")]) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("model", ["first/model", "first/model/adapter", "tuned/model/adapter"])
def test_an_entailment_model_learns_to_be_a_reader(runs, model):
    assert json.loads((runs / model / "sopo.json").read_text())["reader"]
    detector = Detector(runs / model)
    found = {word: detector.detect("a context", f"it is {word}").spans for word in KINDS}
    assert [[span.text for span in spans] for spans in found.values()] == [["777"], ["ZZZ"], ["QQQ"], []]
    assert (found["777"][0].kind, found["ZZZ"][0].kind) == ("contradicted", "unmentioned")
