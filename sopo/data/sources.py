"""Turns a SOURCE string into examples."""

import re
from pathlib import Path

from sopo.config import DataConfig
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.data import blindspot
from sopo.data.benchmarks import BENCHMARKS
from sopo.data.dataset import Dataset, Parts
from sopo.data.labelled import read_labelled
from sopo.data.ragtruth import download_ragtruth, read_ragtruth
from sopo.data.synthetic import MIXES, synthetic_dataset
from sopo.data.userfiles.columns import LABEL_ALIASES, MAPPABLE
from sopo.data.userfiles.record import FileOptions, read_pairs

SPLITS = ("test", "train", "validation", "coldstart", "rl")
_MEANINGS = ("hallucinated", "faithful")
SOURCES = (
    "a labelled file, synthetic[:SEED], balanced[:SEED], blindspot[:SEED], "
    f"or NAME[:PATH] for ragtruth, {', '.join(BENCHMARKS)}"
)


def load_dataset(source: str) -> Dataset:
    """Loads a benchmark, generated data or a labelled file. `SOURCES` lists the forms of `source`."""
    name, _, argument = source.partition(":")
    if name == "ragtruth":
        return read_ragtruth(Path(argument).expanduser() if argument else download_ragtruth())
    if name in MIXES and (not argument or argument.isdecimal()):
        return synthetic_dataset(int(argument or 0), name)
    if name == blindspot.NAME and (not argument or argument.isdecimal()):
        return blindspot.blindspot_dataset(int(argument or 0))
    if name in BENCHMARKS:
        return BENCHMARKS[name](Path(argument).expanduser() if argument else None)
    if (path := Path(source).expanduser()).is_file():
        return read_labelled(path)
    return _read_with_options(source)


def _read_with_options(source: str) -> Dataset:
    """Reads a source of the form FILE?name=value&name=value."""
    file, _, query = source.partition("?")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"{source}: expected {SOURCES}")
    pairs = re.split(r"(?<!&)&(?=\w+=(?!=))", query)  # JMESPath has ampersands of its own
    values = read_pairs(pairs, [*MAPPABLE, *LABEL_ALIASES, "table", "encoding", *_MEANINGS])
    table, encoding = values.pop("table", ""), values.pop("encoding", "")
    hallucinated = tuple(filter(None, values.pop("hallucinated", "").split(",")))
    faithful = tuple(filter(None, values.pop("faithful", "").split(",")))
    return read_labelled(path, FileOptions(values, table, encoding, hallucinated, faithful, "source"))


def load_parts(config: DataConfig) -> Parts:
    dataset = load_dataset(config.source).only(config.tasks)
    return dataset.parts(config.validation_share, config.cold_start_share)


def select_split(dataset: Dataset, split: str) -> list[Example]:
    if split not in SPLITS:
        raise InputError(f"no split named {split}; there are {', '.join(SPLITS)}")
    if split == "train":
        examples = dataset.train
    elif split == "test":
        examples = dataset.test if dataset.marks_splits else dataset.train
    else:
        examples = getattr(dataset.parts(DataConfig().validation_share), split)
    if not examples:
        raise InputError(f"the data has no rows in its {split} split; choose another with --split")
    return examples


def load_examples(source: str, split: str = "test") -> list[Example]:
    """Loads one split of a benchmark, such as `ragtruth:FOLDER`, of `synthetic`, or of a labelled file."""
    return select_split(load_dataset(source), split)
