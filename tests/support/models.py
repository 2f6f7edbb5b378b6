"""Small random models, with a small tokenizer and the real Qwen3 chat templates."""

from importlib.metadata import distribution

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedTokenizerFast,
)

from sopo.core.span_kinds import READER_LABELS
from sopo.models.card import ModelCard
from sopo.selftest.models import make_tokenizer as plain_tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3_TEMPLATES = ("qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507")


def make_tokenizer(template="qwen3_instruct_2507"):
    tokenizer = plain_tokenizer()
    tokenizer.chat_template = (
        distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja").read_text()
    )
    return tokenizer


def write_model(folder, kind="qwen3", seed=0, **settings):
    tokenizer = make_tokenizer()
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,  # large enough that a token's context changes its logprob markedly
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def stock_model(folder):
    """As transformers runs it, with none of our code."""
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def stock_logprobs(model, ids, positions, temperature=1.0):
    logprobs = (model(torch.tensor([ids])).logits[0] / temperature).log_softmax(-1)
    return logprobs[[position - 1 for position in positions], [ids[position] for position in positions]]


def write_tagger(folder, kind="modernbert", labels=2, window=4096):
    """A random token classifier on bytes, so that a character may be several tokens."""
    words = ["[PAD]", "[CLS]", "[SEP]", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 1), ("[SEP]", 2)]
    )
    specials = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    PreTrainedTokenizerFast(tokenizer_object=core, **specials).save_pretrained(folder)
    ids = {"pad_token_id": 0, "cls_token_id": 1, "bos_token_id": 1, "sep_token_id": 2, "eos_token_id": 2}
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(words),
        num_labels=labels,
        max_position_embeddings=window,
        initializer_range=0.5,
        local_attention=16,
        **shape | ids,
    )
    torch.manual_seed(0)
    AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    return str(folder)


DEBERTA_V3 = {
    "relative_attention": True,
    "position_buckets": 8,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
}


def write_entailment_deberta(folder):
    """A random entailment model on bytes, from which a reader can be trained."""
    labels = dict(enumerate(["entailment", "neutral", "contradiction"]))
    config = AutoConfig.from_pretrained(write_tagger(folder, "deberta-v2", window=64))
    config.update(DEBERTA_V3 | {"id2label": labels, "label2id": None, "initializer_range": 0.05})
    config.pooler_hidden_size = config.hidden_size
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return str(folder)


def write_reader(folder, **settings):
    """A random reader on bytes."""
    tagger = AutoConfig.from_pretrained(write_tagger(folder))
    config = AutoConfig.for_model(
        "deberta-v2",
        vocab_size=tagger.vocab_size,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        **DEBERTA_V3 | settings,
        id2label=dict(enumerate(READER_LABELS)),
    )
    AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    ModelCard(prompt="reader", thinking=False, max_tokens=0, answer="tags", reader=True).write(folder)
    return str(folder)


def write_encoder(folder, kind="modernbert"):
    """One with no classifier, as it is pretrained."""
    config = AutoConfig.from_pretrained(write_tagger(folder, kind), initializer_range=0.05)
    AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return folder
