"""Scores claims, and sums the scores up."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from sopo.core.chat import Chat
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.recipes.btprop.calibration import Calibration
from sopo.recipes.btprop.claims import Claims
from sopo.recipes.btprop.growth import Edges, Grower
from sopo.recipes.btprop.metrics import ClaimsSummary, measure
from sopo.recipes.btprop.tree import posterior
from sopo.recipes.config import BtpropConfig
from sopo.recipes.folder import free_memory
from sopo.recipes.frozen import for_each, frozen_chat
from sopo.recipes.judge import Judge

_FIGURES = ("prior", "alone", "posterior", "probability")


def open_edges(config: BtpropConfig) -> Edges:
    judge = Judge(config.judge)
    return Edges(
        config.btprop, judge, judge if config.entailment == config.judge else Judge(config.entailment)
    )


def open_grower(config: BtpropConfig, edges: Edges, generator: Path | None, out: Path | None) -> Grower:
    """Loads the models that write a tree's statements. Their replies are kept in `out`, if it is given."""

    def chat(model: str | Path, calls: str) -> Chat:
        return frozen_chat(
            config.student,
            config.sampler,
            model,
            config.rollout.max_turn_tokens,
            0,
            out / calls if out else None,
        )

    if generator is None:
        student = chat(config.student.model, "calls.jsonl")
        return Grower(edges, writer=student, paraphraser=student)
    trained = chat(generator, "generator-calls.jsonl")
    if set(config.btprop.kinds) == {"paraphrases"}:  # The untrained model would have nothing to write.
        return Grower(edges, writer=trained, paraphraser=trained)
    return Grower(edges, writer=chat(config.student.model, "calls.jsonl"), paraphraser=trained)


class Scorer:
    def __init__(self, config: BtpropConfig, claims: Claims, out: Path) -> None:
        self.config, self.claims, self.out, self.edges = config, claims, out, open_edges(config)
        self._at_once = config.sampler.max_batch

    def keep_verdicts(self) -> None:
        for judge in (self.edges.judge, self.edges.entailment):
            judge.keep_verdicts(self.out)

    def priors(self, claims: Sequence[Example]) -> dict[str, float]:
        """Returns the judge's score by id, for each claim that has evidence and gets a verdict."""
        claims = [claim for claim in claims if claim.context]
        nodes = for_each("judging", claims, lambda c: self.edges.node(c.response, c.context), self._at_once)
        return {claim.id: node.score for claim, node in zip(claims, nodes, strict=True) if node}

    def score(
        self, claims: Sequence[Example], fit: Calibration, generator: Path | None = None
    ) -> list[JsonObject]:
        free_memory()  # This frees the models of the last call.
        grower = open_grower(self.config, self.edges, generator, self.out)
        self._write_ahead(grower, claims)

        async def one(claim: Example) -> JsonObject:
            row: JsonObject = {"format_version": FORMAT_VERSION, "id": claim.id, "claim": claim.response}
            row |= {
                "supported": None if claim.label is None else not claim.label,
                "source_id": claim.source_id,
            }
            row |= {"pages": self.claims.found[claim.id], **dict.fromkeys(_FIGURES)}
            if not claim.context:
                return row | {"status": "no_evidence"}
            grown = await grower.grow(claim)
            if not (root := grown.root):
                return row | {"status": "error", "error": self.edges.judge.causes[claim.response]}
            believed = posterior(root, fit.emissions)
            figures = (root.score, fit.alone(root.score), believed, fit.blend(root.score, believed))
            row |= dict(zip(_FIGURES, figures, strict=True))
            row |= {"status": "scored", "unjudged": grown.unjudged, "paraphrases": grown.paraphrases}
            return row | {"tree": asdict(root)}

        return for_each("growing trees", claims, one, self._at_once)

    def _write_ahead(self, grower: Grower, claims: Sequence[Example]) -> None:
        """Has the first level of every tree written, and kept in the folder for when the trees grow.

        While claims wait for the judge, the writer's batches would be mostly empty.
        """
        texts = sorted(dict.fromkeys(claim.response for claim in claims if claim.context), key=len)
        for kind in self.config.btprop.kinds:
            for_each(f"writing {kind}", texts, partial(grower.write, kind), self._at_once)


def summarise(
    runs: Mapping[str, Sequence[JsonObject]], weight: float | None, fitted_on: Collection[str] = ()
) -> ClaimsSummary:
    """Sums up the same claims under each generator. The metrics use the held-out ones that all scored."""
    aligned = list(zip(*runs.values(), strict=True))
    scored = [rows for rows in aligned if all(row["status"] == "scored" for row in rows)]
    labelled = [
        rows for rows in scored if rows[0]["supported"] is not None and rows[0]["id"] not in fitted_on
    ]
    last, truths = [rows[-1] for rows in labelled], [rows[0]["supported"] for rows in labelled]
    no_evidence = sum(rows[0]["status"] == "no_evidence" for rows in aligned)
    summary = ClaimsSummary(
        claims=len(aligned),
        no_evidence=no_evidence,
        errors=len(aligned) - len(scored) - no_evidence,
        incomplete=sum(any(row["unjudged"] for row in rows) for rows in scored),
        n=len(truths),
        false=truths.count(False),
        blend_weight=weight,
        systems=[],
    )
    if len(set(truths)) < 2:
        return summary
    columns = {name: [rows[index] for rows in labelled] for index, name in enumerate(runs)}
    systems = {"no variants": [row["alone"] for row in last]}
    systems |= {name: [row["posterior"] for row in rows] for name, rows in columns.items()}
    if weight is not None:
        systems["blended"] = [row["probability"] for row in last]
    results = measure(systems, truths, [row["source_id"] for row in last])
    summary["systems"] = [result | _habits(columns.get(result["system"])) for result in results]
    return summary


def _habits(rows: Sequence[JsonObject] | None) -> JsonObject:
    if not rows:
        return {}
    kept, unrelated = (sum(row["paraphrases"].get(name, 0) for row in rows) for name in ("kept", "unrelated"))
    share = unrelated / (kept + unrelated) if kept + unrelated else None
    return {"variants": (kept + unrelated) / len(rows), "unrelated_share": share}
