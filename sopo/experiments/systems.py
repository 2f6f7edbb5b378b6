"""Finds the systems that a path stands for, and the rows that they were scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import read_record
from sopo.data.dataset import Dataset
from sopo.data.sources import load_dataset, select_split
from sopo.eval.baselines import BASELINES
from sopo.eval.predictions import Prediction, read_predictions
from sopo.training.run.folder import RunFolder
from sopo.training.run.held_out import held_out

SWEEP_FILE = "sweep.json"


@dataclass(frozen=True)
class Member:
    """One training seed or inference run. `path` is an evaluation folder or a file of predictions."""

    path: Path
    run: RunFolder | None = None


@dataclass(frozen=True)
class System:
    """One way of detecting, with a member for each time that it was trained or run."""

    name: str
    members: list[Member]
    baseline: str = ""  # the name of a rule such as word-overlap, which needs no members

    @property
    def runs(self) -> list[RunFolder]:
        return [member.run for member in self.members if member.run]


def find_systems(arguments: Sequence[str]) -> list[System]:
    """Returns the systems that command-line arguments of the form [NAME=]PATH stand for."""
    systems = [system for argument in arguments for system in _systems(argument)]
    names = [system.name for system in systems]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two systems are called {repeated[0]}; name them as NAME=PATH")
    return systems


def _systems(argument: str) -> list[System]:
    name, equals, text = argument.partition("=")
    if not equals or Path(argument).exists():
        name, text = "", argument
    path = Path(text)
    if text in BASELINES and not path.exists():
        return [System(name or text, [], text)]
    if (path / SWEEP_FILE).is_file():
        return sweep_systems(path, f"{name} " if name else "")
    members = [_member(each) for each in _member_paths(path)]
    if not members:
        raise InputError(f"{path} is not a predictions file, nor the folder of a run, evaluation or sweep")
    return [System(name or text.rstrip("/"), members)]


def _member_paths(path: Path) -> list[Path]:
    """Expands a pattern, or a folder of several seeds or runs. A single result stands for itself."""
    if not path.exists():
        return [each for each in sorted(path.parent.glob("*")) if fnmatch(each.name, path.name)]
    if path.is_file() or (path / "run.json").exists() or (path / "eval.json").exists():
        return [path]
    return sorted(path.glob("seed-*/")) + sorted(path.glob("run-*/"))


def sweep_systems(path: Path, prefix: str = "") -> list[System]:
    """Returns a sweep's variants, with the baseline first. Runs that have not begun are left out."""
    record = read_record(path / SWEEP_FILE)
    variants = {
        name: [_member(path / folder) for folder in folders if (path / folder / "run.json").exists()]
        for name, folders in record["variants"].items()
    }
    order = sorted(variants, key=lambda name: name != record["baseline"])
    return [System(prefix + name, variants[name]) for name in order if variants[name]]


def _member(path: Path) -> Member:
    if not (path / "run.json").exists():
        return Member(path)
    run = RunFolder(path)
    return Member(path / "eval" / ("final" if run.read_config().train.steps else "sft"), run)


@dataclass(frozen=True)
class Scored:
    """Rows that every system has answered, and for each system the answers of each of its members."""

    examples: list[Example]
    split: str
    metric: str
    predictions: list[list[Mapping[str, Prediction]]]


def read_systems(
    systems: Sequence[System],
    source: str | None = None,
    split: str | None = None,
    tasks: Sequence[str] = (),
    partial: bool = False,
) -> Scored:
    """Reads the systems' answers, and the rows that they answer.

    The rows are those that the first folder was scored on, which may be a sample of a split.
    If every member is a file, they are the whole split of `source`.
    """
    members = [member for system in systems for member in system.members]
    folders = [member for member in members if not member.path.is_file()]
    for member in folders:
        if not is_finished(member):
            raise InputError(f"{member.run.path if member.run else member.path} is not finished")
    if folders and not (source and split):
        dataset, own_split, examples = _own_rows(folders[0], source)
        if split not in (None, own_split):
            raise InputError(f"{folders[0].path} was scored on {own_split}; for another --split, pass --data")
        split = own_split
        examples = [example for example in examples if not tasks or example.task in tasks]
    elif source:
        dataset, split = load_dataset(source).only(tasks), split or "test"
        examples = select_split(dataset, split)
    else:
        raise InputError("predictions files do not say what they predict; pass --data")
    answers = {member.path: _answers(member, dataset, examples) for member in members}
    if folders:
        examples = [example for example in examples if example.id in answers[folders[0].path]]
    for path, known in answers.items():
        missing = sum(example.id not in known for example in examples)
        if missing and not partial:
            raise InputError(
                f"{path} lacks {missing:,} of {len(examples):,} rows; pass --partial to use the rest"
            )
    examples = [example for example in examples if all(example.id in known for known in answers.values())]
    if not examples:
        raise InputError("the systems have no row in common")
    predictions: list[list[Mapping[str, Prediction]]] = []
    for system in systems:
        if system.members:
            predictions.append([answers[member.path] for member in system.members])
        else:
            predictions.append([BASELINES[system.baseline](examples)])
    return Scored(examples, split, dataset.metric, predictions)


def is_finished(member: Member) -> bool:
    run = member.run
    return (member.path / "scores.json").exists() and (
        run is None or run.is_finished(run.read_config().train)
    )


def _own_rows(member: Member, moved: str | None) -> tuple[Dataset, str, list[Example]]:
    """Returns the data, the split and the rows of an evaluation. `moved` is the data's new place, if any."""
    if origin := read_record(member.path / "scores.json").get("source"):
        dataset = load_dataset(moved or origin["data"]).only(origin["tasks"])
        return dataset, origin["split"], select_split(dataset, origin["split"])
    config = RunFolder(member.path.resolve().parents[1]).read_config()
    dataset = load_dataset(moved or config.data.source).only(config.data.tasks)
    return dataset, config.eval.split, held_out(config.eval, dataset.parts(config.data.validation_share))


def _answers(member: Member, dataset: Dataset, examples: Sequence[Example]) -> dict[str, Prediction]:
    path = member.path
    if path.is_dir():
        if read_record(path / "scores.json")["data"]["sha256"] != dataset.hashes:
            raise InputError(f"{path} was scored on other data, whose ids may mean other rows")
        path /= "predictions.jsonl"
    return read_predictions(path, examples, partial=True)[0]
