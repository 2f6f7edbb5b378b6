"""The paraphrase generator's task: move the posterior nearer to the label than the judge's score is."""

from collections.abc import Mapping
from dataclasses import dataclass

from sopo.core.example import Example
from sopo.recipes.btprop.growth import Edges, read_statements, seen_with
from sopo.recipes.btprop.tree import Curve, Emissions, Node, posterior
from sopo.rl.scored_task import Score


@dataclass(frozen=True)
class ParaphraseTask:
    edges: Edges
    emissions: Emissions | Curve
    priors: Mapping[str, float]  # The judge's score for each claim, by its id.

    def prompt(self, example: Example) -> str:
        return self.edges.prompt("paraphrases", example.response)

    async def score(self, example: Example, answer: str) -> Score:
        root, settings = Node(example.response, self.priors[example.id]), self.edges.settings
        alone, truth = posterior(root, self.emissions), not example.hallucinated
        tally = await self.edges.attach(root, read_statements(answer), example.context, seen_with(root))
        if tally["unjudged"]:  # A failed call is no reward.
            return Score(None)
        anchor = abs(alone - truth) - abs(posterior(root, self.emissions) - truth)
        # Were a missing variant free, writing fewer would be the easiest way to avoid the other penalties.
        tally["missing"] = max(settings.variants - tally["written"], 0)
        faults = {name: tally[name] for name in ("unrelated", "identical", "surplus", "missing")}
        details = {"anchor": anchor, "variants": tally["kept"], **faults}
        return Score(anchor - settings.penalty * sum(faults.values()), details)
