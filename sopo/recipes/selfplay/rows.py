"""The rows that self-play reads, and the files that it trains each detector on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, write_jsonl
from sopo.data.dataset import fixed_sample
from sopo.data.fields import read_context
from sopo.data.labelled import labelled_row, source_of
from sopo.data.sources import load_parts
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.engines.ranks import join_ranks
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.selfplay.sentences import supported_twin
from sopo.training.run.held_out import held_out
from sopo.training.schedule import row_at

_WRITTEN = ("planted", "twin", "reworded")


@dataclass(frozen=True)
class Pools:
    labelled: list[Example]
    faithful: list[Example]
    validation: list[Example]
    test: list[Example]


def read_pools(config: SelfPlayConfig) -> Pools:
    parts = load_parts(config.data)
    training = parts.coldstart + parts.rl
    if config.selfplay.faithful:
        given = _read_faithful(Path(config.selfplay.faithful).expanduser())
        unseen = {mark for example in parts.validation + parts.test for mark in _marks(example)}
        faithful = [example for example in given if unseen.isdisjoint(_marks(example))]
        if leaks := len(given) - len(faithful):
            say(f"Leaving out {leaks:,} faithful responses whose context or source is that of a held-out row")
    else:
        faithful = [example for example in training if not example.hallucinated]
    labelled = fixed_sample(training, config.selfplay.labelled_rows)
    validation = fixed_sample(parts.validation, config.eval.validation_rows) if config.validates else []
    return Pools(labelled, faithful, validation, held_out(config.eval, parts))


def _marks(example: Example) -> list[tuple[str, str]]:
    return [("source", example.source_id), ("context", "".join(example.context.split()))]


def _read_faithful(path: Path) -> list[Example]:
    file, examples = UserFile(path, FileOptions(given_by="nothing"), labelled=True), []
    for number, record in enumerate(file, 1):
        stored, response, question = file.texts(record)
        key, spans = file.get(record, "spans", nested=True)
        if spans and isinstance(spans, list):
            raise InputError(f"{record.place}: `{key}` marks spans, and this file is for faithful responses")
        context = read_context(stored, record.place)
        example = Example(id=f"row-{number}", context=context, response=response, question=question)
        examples.append(replace(example, source_id=file.id_of(record, "source_id") or source_of(context)))
    return examples


def cycle(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """Draws `count` rows, and repeats none until all have been drawn."""
    return [examples[row_at(position, len(examples), seed)] for position in range(count)]


def mix(config: SelfPlayConfig, pools: Pools, written: Sequence[Example], seed: int) -> list[JsonObject]:
    """Returns a round's training rows and those to score on. The control has no `written` rows."""
    size, shares = config.rows_a_round, config.selfplay
    false, faithful = round(size * shares.planted_share), int(size * shares.faithful_share)
    planted, reworded = [e for e in written if e.spans], [e for e in written if not e.spans]
    real = [example for example in pools.labelled if example.spans]
    # Without these faithful rows, the generator's style would give every planted sentence away.
    twins = cycle(planted, int(faithful * shares.twin_share) if planted else 0, seed)
    reworded = cycle(reworded, min(len(reworded), (faithful - len(twins)) // 2), seed)
    drawn = {
        "planted" if planted else "hallucinated": cycle(planted or real, false, seed),
        "twin": list(map(supported_twin, twins)),
        "reworded": reworded,
        "faithful": cycle(pools.faithful, faithful - len(twins) - len(reworded), seed),
        "labelled": cycle(pools.labelled, size - false - faithful, seed),
    }
    rows, copies = [], Counter[str]()
    for kind, examples in drawn.items():
        for number, example in enumerate(examples):
            copies[example.shown] += 1
            # A tagger takes a source's rows in one step, where a row's copies would be wasted.
            source = f"{example.source_id}/{copies[example.shown]}"
            named = replace(example, id=f"{kind}-{number}:{example.id}", source_id=source)
            rows.append(stored(named, "train", kind in _WRITTEN))
    return rows + scoring_rows(pools)


def scoring_rows(pools: Pools) -> list[JsonObject]:
    scored_sources = {example.source_id for example in pools.test}
    validation = []
    for example in pools.validation:
        # With `eval.split` validation, both parts have the same sources, and a stage would drop one of them.
        prefix = "validation:" if example.source_id in scored_sources else ""
        validation.append(
            replace(example, id=f"validation:{example.id}", source_id=prefix + example.source_id)
        )
    return [*(stored(e, "validation") for e in validation), *(stored(e, "test") for e in pools.test)]


def stored(example: Example, split: str, is_planted: bool = False) -> JsonObject:
    """Returns an example as a line of a detector's data file."""
    # Further columns are dropped, since they would describe the response as it was before any planting.
    row = {"format_version": FORMAT_VERSION, **labelled_row(replace(example, columns={})), "split": split}
    if len(example.passages) > 1:
        row["context"] = example.passages
    if is_planted:
        row["labelled_by"] = "model"
    return row


def write_beside(stage: Path, kind: str, rows: list[JsonObject]) -> str:
    """Writes a stage's input beside its folder, which must be empty when its run begins. Returns the path."""
    path = stage.with_name(f"{stage.name}-{kind}.jsonl")

    def write() -> None:
        if not (stage.exists() and path.exists()):  # A stage that has begun keeps its rows.
            write_jsonl(path, rows)

    join_ranks().first(write)
    return str(path)
