"""What `sft.dialogues` names: a file, or the generated dialogues of the `blindspot` task."""

from itertools import islice
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import content_hash
from sopo.core.seeds import digest
from sopo.data import blindspot
from sopo.training.supervised.blindspot import DIALOGUES, blindspot_dialogues
from sopo.training.supervised.dialogue_files import read_dialogues
from sopo.training.supervised.dialogues import Dialogue

_HASHED_DIALOGUES = 200  # They all come from one random stream, so the first ones stand for the rest.


def load_dialogues(source: str) -> list[Dialogue]:
    return list(blindspot_dialogues()) if source == blindspot.NAME else read_dialogues(Path(source))


def dialogues_hash(source: str) -> str:
    if source == blindspot.NAME:
        first = islice(blindspot_dialogues(), _HASHED_DIALOGUES)
        return digest([DIALOGUES, *(dialogue.to_row() for dialogue in first)])
    if not Path(source).is_file():
        raise InputError(f"sft.dialogues: there is no file {source}; `sopo coldstart` writes one")
    return content_hash(Path(source))
