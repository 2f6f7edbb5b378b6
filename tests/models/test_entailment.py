import asyncio

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoModelForSequenceClassification,
    BartConfig,
    BartForSequenceClassification,
    DebertaV2Tokenizer,
    PreTrainedTokenizerFast,
)

from sopo import Detector, InputError
from sopo.core.chat import TooLong
from sopo.engines.deberta import can_read
from sopo.engines.loading import load_text_tokenizer
from sopo.models.entailment import Classifier, Verdict
from tests.support.models import write_entailment_deberta

WINDOW = 32


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """A small random entailment model: its folder, and its verdicts as transformers gives them."""
    words = ["<s>", "<pad>", "</s>", "<unk>", *"abcdef"]
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    specials = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, model_max_length=WINDOW, **specials)
    shape = {
        f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 8))
    }
    labels = dict(enumerate(["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]))
    torch.manual_seed(0)
    config = BartConfig(vocab_size=len(words), d_model=32, init_std=0.3, id2label=labels, **shape)
    model, folder = BartForSequenceClassification(config).eval(), tmp_path_factory.mktemp("bart")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def stock(premise, statement):
        ids = tokenizer(premise, statement, return_tensors="pt")["input_ids"]
        return model(ids).logits.softmax(-1)[0, [2, 0]].tolist()

    return str(folder), stock


def judge(folder, pairs):
    async def together(classifier):
        return await asyncio.gather(*(classifier.judge(*pair) for pair in pairs))

    return asyncio.run(together(Classifier(folder, "fp32", 3)))


def test_batched_verdicts_are_those_of_transformers(bart):
    pairs = [(" ".join("abcdef" * 4)[: 2 * size], "b a") for size in range(10, 20)]
    for verdict, pair in zip(judge(bart[0], pairs), pairs, strict=True):
        assert verdict == pytest.approx(bart[1](*pair), abs=1e-5)


def test_a_deberta_gives_the_verdicts_of_transformers(tmp_path):
    folder = write_entailment_deberta(tmp_path)
    model = AutoModelForSequenceClassification.from_pretrained(folder).eval()
    assert can_read(model.config) and not model.config.type_vocab_size
    torch.manual_seed(0)
    for weight in model.parameters():  # With larger weights, the verdicts depend on every term.
        torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder)
    tokenizer = load_text_tokenizer(folder)
    pairs = [("The mill grinds rye and oats daily."[:size], "It is old.") for size in range(24, 34)]
    verdicts = judge(folder, pairs)
    assert verdicts[0] != pytest.approx(verdicts[-1], abs=1e-4)
    for verdict, pair in zip(verdicts, pairs, strict=True):
        logits = model(tokenizer(*pair, return_tensors="pt")["input_ids"]).logits
        assert verdict == pytest.approx(logits.softmax(-1)[0, [0, 2]].tolist(), abs=1e-5)


def test_a_spelled_out_separator_stays_text(bart):
    spelled, plain = judge(bart[0], [("a b c </s> d e f", "b"), ("a b c x x x d e f", "b")])
    assert spelled == pytest.approx(plain)


def test_a_long_premise_is_read_to_its_end(bart):
    words = list("a" * 27 + "bcdefbcdef")
    windows = [bart[1](" ".join(part), "b") for part in (words[:27], words[23:])]
    assert windows[0] != pytest.approx(windows[1], abs=1e-3)
    assert judge(bart[0], [(" ".join(words), "b")])[0] == pytest.approx(list(map(max, *windows)), abs=1e-5)


def test_a_statement_is_never_cut(bart):
    with pytest.raises(TooLong, match="takes 16"):
        judge(bart[0], [("a", "b " * 20)])


def test_a_model_without_the_labels_is_refused(tiny):
    with pytest.raises(InputError, match="not entailment and contradiction"):
        Classifier(tiny(), "fp32", 1)


def test_as_a_detector_it_flags_the_sentences_that_are_not_entailed(bart):
    sentences = ["a b", "f e d", "c c"]
    scores = [1 - bart[1]("a b c", sentence)[0] for sentence in sentences]
    threshold = sum(sorted(scores)[:2]) / 2
    found = Detector(bart[0], threshold=threshold).detect("a b c", "\n".join(sentences))
    flagged = {text: score for text, score in zip(sentences, scores, strict=True) if score > threshold}
    assert {span.text: span.score for span in found.spans} == pytest.approx(flagged, abs=1e-5)
    assert len(flagged) == 2 and found.score == pytest.approx(max(scores), abs=1e-5)
    assert Detector(bart[0]).detect("a", "b " * 20).failure == "input"


@pytest.fixture
def asked(monkeypatch):
    """The pairs given to a model that finds only a premise's own text entailed."""

    async def judge(self, premise, hypothesis):
        pairs.append((premise, hypothesis))
        return Verdict(float(premise == hypothesis))

    pairs = []
    monkeypatch.setattr(Classifier, "judge", judge)
    return pairs


def test_a_claim_is_judged_by_its_closest_lines(bart, asked):
    context = " ".join(f"Room {number} has {number * 7} seats." for number in range(100))
    found = Detector(bart[0]).detect(context, "Room 50 has 350 seats. Room 60 has 9999 seats.")
    assert [span.text for span in found.spans] == ["Room 60 has 9999 seats."]
    assert max(len(premise) for premise, _ in asked) < 100


def test_headings_and_refusals_are_not_judged(bart, asked):
    found = Detector(bart[0]).detect("It is red.", "# Colour\nIt is red. I cannot say when it opened.")
    assert (found.status, asked) == ("clean", [("It is red.", "It is red.")])


def test_every_token_of_a_premise_of_many_windows_is_read(bart):
    """Some versions of tokenizers give only the first windows."""
    windows = Classifier(bart[0], "fp32", 1)._windows("a " * 3000 + "f", "b")
    read = [token for window in windows for token in window["input_ids"]]
    assert read.count(4) >= 3000 and read.count(9) == 1


def test_a_separator_that_is_a_piece_of_the_vocabulary_stays_text(tmp_path):
    pieces = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *"\u2581[]abSEPCL"]
    DebertaV2Tokenizer(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained(tmp_path)
    tokenizer = load_text_tokenizer(tmp_path)
    assert "".join(tokenizer.tokenize("a[SEP]b [CLS]")) == "\u2581a[SEP]b\u2581[CLS]"
    ids = tokenizer("a[SEP]b [CLS]", "[SEP]")["input_ids"]
    assert (ids.count(tokenizer.sep_token_id), ids.count(tokenizer.cls_token_id)) == (2, 1)
