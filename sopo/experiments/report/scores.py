"""Scores a report's systems, and says in plain words what the scores show."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import read_record
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import Table, percent
from sopo.eval.baselines import BASELINES
from sopo.eval.primary import METRICS
from sopo.experiments.comparison import Comparison, SystemScore, compare, has_spans, score_table, slice_table
from sopo.experiments.systems import Member, System, is_finished, read_systems
from sopo.training.run.folder import RunFolder

_COLD_START, _AFTER_RL, _UNTRAINED = "cold start", "after RL", "base model"
_START, _TRAINED = "starting model", "trained model"


@dataclass(frozen=True)
class Scores:
    finding: str
    details: list[str] = field(default_factory=list)  # further sentences of the finding
    notices: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def score_systems(systems: Sequence[System], data: str | None) -> Scores:
    """Compares the systems, or the stages of a single one. Runs that cannot be scored get a notice."""
    notices = [notice for system in systems for member in system.members if (notice := _notice(member))]
    ready = [replace(system, members=list(filter(_has_scores, system.members))) for system in systems]
    ready = [system for system in ready if system.members]
    if not ready:
        return Scores("No run has finished, so there are no scores yet.", notices=notices)
    is_one_training = len(systems) == 1 and len(ready[0].runs) == len(ready[0].members)
    compared = _stages(ready[0]) if is_one_training else ready
    everything = [*compared, *(System(name, [], name) for name in BASELINES)]
    try:
        # Without their runs, the members need nothing but their evaluation folders.
        scored = read_systems([_without_runs(system) for system in everything], data)
    except InputError as error:
        return Scores("The runs could not be scored.", notices=[*notices, _explain(error, ready[0], data)])
    result = compare(everything, scored)
    tables = [score_table(result)]
    if has_spans(scored):
        tables.append(slice_table([system.name for system in everything], scored))
    scores = result["systems"][: len(compared)]
    if len(scores) == 1:
        name = "The trained model" if is_one_training else scores[0]["name"]
        finding = f"{name} scores {_score(scores[0], result)}."
        details = ["No other model was scored, so the table compares it only with two simple rules."]
    elif is_one_training:
        finding, details = _describe_training(scores[0], scores[1], result, ready[0].runs)
    else:
        finding, details = _describe_systems(scores, result)
    return Scores(finding, details, notices, tables)


def _lacks_only_its_model(run: RunFolder) -> bool:
    if run.model.exists() or not run.summary.exists():
        return False
    return bool(read_record(run.summary)["steps"] == run.read_config().train.steps)


def _has_scores(member: Member) -> bool:
    if member.run is None or is_finished(member):
        return True
    return _lacks_only_its_model(member.run) and (member.path / "scores.json").exists()


def _notice(member: Member) -> str | None:
    """Says why a run is not whole, if it is not."""
    run = member.run
    if run is None or is_finished(member):
        return None
    if _has_scores(member):
        return f"{run.path} is finished, but its folder {run.model} is missing. Its scores are still shown."
    if _lacks_only_its_model(run) or run.is_finished(run.read_config().train):
        return f"{run.path} is finished, but {member.path / 'scores.json'} is missing, so it has no scores."
    return f"{run.path} is not finished, so it has no scores."


def _without_runs(system: System) -> System:
    return replace(system, members=[Member(member.path) for member in system.members])


def _explain(error: InputError, first: System, data: str | None) -> str:
    """Names the data file if that has moved, which is the usual reason why a run cannot be scored."""
    if first.runs and not data:
        source = first.runs[0].read_config().data.source
        file = Path(source.partition("?")[0]).expanduser()
        if file.suffix and ":" not in str(file) and not file.exists():
            return f"The data file {file} is missing. Give its new place with --data."
    return f"No scores: {error}"


def _stages(system: System) -> list[System]:
    """Returns the stages that all the system's runs scored.

    The model that the last stage began with comes first, since differences are taken from the first.
    """

    def stage(name: str, folder: str) -> list[System]:
        members = [Member(run.path / "eval" / folder) for run in system.runs]
        return [System(name, members)] if all(map(is_finished, members)) else []

    if not system.runs[0].read_config().train.steps:
        return [*stage(_START, "base"), System(_TRAINED, system.members)]
    after_rl = System(_AFTER_RL, system.members)
    if cold_start := stage(_COLD_START, "sft"):
        return [*cold_start, after_rl, *stage(_UNTRAINED, "base")]
    return [*stage(_UNTRAINED, "base"), after_rl]


def _score(system: SystemScore, result: Comparison) -> str:
    return f"{percent(system['value'])} {METRICS[result['metric']].title}"


def _direction(system: SystemScore) -> int:
    """Returns 1 if the system is better than the first beyond chance, -1 if it is worse, and otherwise 0."""
    gap = system["difference"]
    if not gap or gap["p_holm"] >= 0.05:
        return 0
    return 1 if gap["value"] > 0 else -1


def _change(system: SystemScore, result: Comparison) -> str:
    """Words a difference from the first system, as in "+3.10 points (95% interval ...), a gain"."""
    gap = system["difference"]
    assert gap is not None
    points = f"{percent(gap['value'], '+')} points"
    if result["units"] < FEWEST_UNITS:
        return f"{points}, but fewer than {FEWEST_UNITS} test sources are too few to tell it from chance"
    verdict = {1: "which is a gain", -1: "which is a loss", 0: "which could be chance"}[_direction(system)]
    return f"{points} (95% interval {percent(gap['low'], '+')} to {percent(gap['high'], '+')}), {verdict}"


def _describe_training(
    before: SystemScore, after: SystemScore, result: Comparison, runs: Sequence[RunFolder]
) -> tuple[str, list[str]]:
    training = "RL" if after["name"] == _AFTER_RL else "Training"
    title = METRICS[result["metric"]].title
    shortfalls = [read_record(run.summary).get("shortfall") for run in runs]
    if all(shortfalls):
        details = [f"The reason is that {shortfalls[0]}.", f"The model scores {_score(before, result)}."]
        return "Training did not beat the starting model, which was kept.", details
    verdict = {1: "helped", -1: "did harm", 0: "made no clear difference"}[_direction(after)]
    change = f"{title} went from {percent(before['value'])} to {percent(after['value'])}"
    finding = f"{training} {verdict}: {change}."
    rows = f"{result['n']:,} {result['split']} rows"
    details = [f"On {rows}, the change from the {before['name']} is {_change(after, result)}."]
    if result["units"] < FEWEST_UNITS:
        finding = f"The test is too small to tell whether training helped, though {change}."
        details.append("A source is one context or one conversation, with all of its responses.")
    if len(runs) > 1:
        details.append(f"The scores are means of {len(runs)} runs.")
    return finding, details


def _describe_systems(scores: Sequence[SystemScore], result: Comparison) -> tuple[str, list[str]]:
    first, *others = scores
    winners = [system for system in others if _direction(system) > 0]
    if winners:
        best = max(winners, key=lambda system: system["value"])
        margin = f"{_score(best, result)} against {percent(first['value'])}"
        finding = f"“{best['name']}” beats “{first['name']}”, with {margin}."
    elif all(_direction(system) < 0 for system in others):
        finding = f"“{first['name']}” is the best system, with {_score(first, result)}."
    else:
        finding = f"No system clearly beats “{first['name']}”, which scores {_score(first, result)}."
    details = [f"“{system['name']}” differs by {_change(system, result)}." for system in others]
    if all(len(system["values"]) == 1 for system in scores):
        details.append("Each system has one run, so the intervals do not allow for the luck of its seed.")
    return finding, details
