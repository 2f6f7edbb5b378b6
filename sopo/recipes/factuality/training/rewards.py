"""What an answer's judged claims earn."""

from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.example import Example
from sopo.recipes.factuality.judging import Claim
from sopo.recipes.factuality.scores import f1_at_k
from sopo.recipes.factuality.substance import substance


@dataclass(frozen=True)
class Reward:
    name: str
    k: int
    must_inform: bool
    common: frozenset[str] = frozenset()  # Words that inform nobody.

    def __call__(self, prompt: Example, claims: Sequence[Claim]) -> float:
        """Returns an answer's reward. No claims earn 0, or silence would be the most precise answer."""
        if self.name == "relevant_f1_at_k":
            claims = [claim for claim in claims if claim.relevant]
        supported = [claim.text for claim in claims if claim.supported]
        credit = sum(substance(prompt, supported, self.common)) if self.must_inform else len(supported)
        if self.name == "precision":
            return credit / max(len(claims), 1)
        return f1_at_k(credit, len(claims), self.k)
