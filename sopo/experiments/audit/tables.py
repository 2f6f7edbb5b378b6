"""An audit as tables, for the terminal and the report."""

from collections.abc import Mapping, Sequence

from sopo.core.files import JsonObject
from sopo.core.table import Table, percent
from sopo.experiments.audit.figures import LEAST_GROUPS

_HEADER = ["groups", "disputed %", "in groups", "ICC", "95% interval", "effective size"]
_FEW_GROUPS = 20
_FLIPS = ["flips %", "groups with one %"]
_DIFFICULTY = "Prompts differ in difficulty, which raises this even if errors are otherwise independent."


def audit_tables(result: JsonObject) -> list[Table]:
    pairs = {"any two": result} | {" / ".join(pair["verifiers"]): pair for pair in result["pairs"]}
    tables = [overview(pairs, "verifiers")]
    if result["forms"]:
        rows = [[form, f"{part['rollouts']:,}", *_cells(part)] for form, part in result["forms"].items()]
        note = f"A correlation needs {LEAST_GROUPS} groups that each have two answers of the form."
        tables.append(Table("audit-forms", "By answer form", ["form", "rollouts", *_HEADER], rows, note))
    rows = [[name, *map(percent, ties.values())] for name, ties in result["verifiers"].items()]
    header = ["verifier", "passed %", "tied groups %", "if independent %"]
    note = f"A tied group passes or fails as a whole. {_DIFFICULTY}"
    tables.append(Table("audit-ties", "Tied groups", header, rows, note))
    if result["router"]:
        tables.append(_router(result["router"]))
    if result["drift"]:
        tables.append(drift_table(result["drift"]))
    return tables


def overview(results: Mapping[str, JsonObject], first_column: str) -> Table:
    rows = [
        [name, *_cells(part), percent(part["flip_rate"]), percent(part["corruption"])]
        for name, part in results.items()
    ]
    note = (
        f"ICC is the within-group correlation of disputes, and has no value if there are none. {_DIFFICULTY} "
        "A flip is an advantage whose sign depends on the verifier. "
        f"(few): disputes are in under {_FEW_GROUPS} groups, so the interval is too narrow."
    )
    return Table("audit", "Where verifiers disagree", [first_column, *_HEADER, *_FLIPS], rows, note)


def warnings(drifts: Sequence[JsonObject]) -> list[str]:
    lines = [f"{d['run']}: {kind}: {text}." for d in drifts for kind, text in d["warnings"].items()]
    return lines + [f"{d['run']} is too short to judge its drift." for d in drifts if not d["is_judged"]]


def drift_table(drifts: Sequence[JsonObject]) -> Table:
    def cell(name: str, signal: JsonObject) -> str:
        scale = 1 if name == "tokens" else 100
        ends = ("-" if signal[end] is None else f"{scale * signal[end]:.1f}" for end in ("early", "late"))
        is_beyond_chance = signal["p_holm"] is not None and signal["p_holm"] < 0.05
        return " to ".join(ends) + ("*" if is_beyond_chance else "")

    rows = [[d["run"], str(d["last_step"]), *(cell(*item) for item in d["signals"].items())] for d in drifts]
    header = ["run", "steps", "empty, wrongly", "flags, wrongly", "good text flagged", "unparsable", "tokens"]
    header += ["first F1", "hinted F1"]
    note = (
        "Each cell goes from the first quarter of the steps to the last. All but the tokens are in percent. "
        "A * marks a change whose Holm p is below 0.05."
    )
    return Table("audit-drift", "Drift", header, rows, note)


def _cells(part: JsonObject) -> list[str]:
    counts = [f"{part['groups']:,}", percent(part["error_rate"]), f"{part['groups_with_errors']:,}"]
    if part["icc"] is None:
        return [*counts, "-", "-", "-"]
    interval = "{:.3f} to {:.3f}".format(*part["interval"])
    if part["groups_with_errors"] < _FEW_GROUPS:
        interval += " (few)"
    size = f"{part['effective_group_size']:.2f} of {part['group_size']:.3g}"
    return [*counts, f"{part['icc']:.3f}", interval, size]


def _router(router: JsonObject) -> Table:
    rows = [
        [name, percent(part["accuracy"]), " to ".join(map(percent, part["interval"]))]
        for name, part in [("the choice by form", router), *router["verifiers"].items()]
    ]
    choices = "; ".join(f"{form or 'any form'}: {name}" for form, name in router["choice"].items())
    note = (
        f"Chosen on {router['fit_rows']:,} labelled rollouts ({choices}), and scored on "
        f"{router['held_out_rows']:,} from other groups. Against {router['best_single']}, the best single "
        f"verifier there, McNemar's p is {router['p']:.3g}. "
        "Both p and the intervals take rollouts as independent."
    )
    header = ["verifier", "right %", "95% interval"]
    return Table("audit-router", "Against the reference labels", header, rows, note)
