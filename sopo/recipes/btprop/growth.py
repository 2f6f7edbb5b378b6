"""Grows a claim's tree: models write the children, entailment labels the edges, and the judge scores."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sopo.core.chat import Chat, TooLong, user
from sopo.core.concurrency import gather
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.core.reasoning import conclusion
from sopo.core.sentences import LIST_MARK
from sopo.recipes.btprop.tree import Node
from sopo.recipes.config import BtpropSection
from sopo.recipes.judge import Judge

_MOST_PARTS = 8


def read_statements(answer: str) -> list[str]:
    """Returns the statements in an answer, one for each line, without list marks and headings."""
    # A small model goes on with examples of its own, which are cut off here.
    own = conclusion(answer).strip().partition("\nStatement:")[0]
    lines = (line.strip().strip('"“”') for line in LIST_MARK.sub("", own).splitlines())
    return [line for line in lines if re.search(r"\w", line) and not line.endswith(":")]


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


class Edges:
    """Turns written statements into a node's children."""

    def __init__(self, settings: BtpropSection, judge: Judge, entailment: Judge) -> None:
        self.settings, self.judge, self.entailment = settings, judge, entailment
        self.prompts: dict[str, Prompt] = {
            kind: Prompt.find(kind, "configs/recipes/btprop", ["count"])
            for kind in (*settings.kinds, "paraphrases")
        }

    def prompt(self, kind: str, statement: str) -> str:
        """Returns the request for one kind of children. Without evidence, no claim gets corrected."""
        return self.prompts[kind].fill(
            Example(id="", context="", response=statement), count=self.settings.variants
        )

    async def node(self, text: str, evidence: str) -> Node | None:
        verdict = await self.judge(evidence, text)
        return verdict and Node(text, verdict.entailment)

    async def attach(
        self, parent: Node, statements: Sequence[str], evidence: str, seen: set[tuple[str, ...]]
    ) -> Counter[str]:
        """Adds children to `parent`, and counts what became of the statements. `seen` is the tree's."""
        used, most = statements[: self.settings.variants], self.settings.variants
        new = _unseen(used, seen)
        tally = Counter(
            written=len(statements), identical=len(used) - len(new), surplus=len(statements[most:])
        )
        relations = await gather(self._relation(parent.text, text) for text in new)
        tally.update(relation for relation in relations if relation in ("unrelated", "unjudged"))
        related = {
            text: r for text, r in zip(new, relations, strict=True) if r not in ("unrelated", "unjudged")
        }
        nodes = await gather(self.node(text, evidence) for text in related)
        parent.children += [replace(node, relation=related[node.text]) for node in nodes if node]
        tally.update(unjudged=nodes.count(None), kept=len(nodes) - nodes.count(None))
        return tally

    async def decompose(
        self, parent: Node, statements: Sequence[str], evidence: str, seen: set[tuple[str, ...]]
    ) -> Counter[str]:
        """Adds statements as the parts of `parent` if each follows from it and together they entail it.

        Otherwise they are attached as plain children.
        """
        new = _unseen(statements, set(seen))
        if 2 <= len(new) <= _MOST_PARTS:
            pairs = [(" ".join(new), parent.text), *((parent.text, text) for text in new)]
            if all(
                verdict and verdict.entails
                for verdict in await gather(self.entailment(*pair) for pair in pairs)
            ):
                parts = [part for part in await gather(self.node(text, evidence) for text in new) if part]
                if len(parts) == len(new):
                    parent.parts = parts
                    seen.update(map(_words, new))
                    return Counter()
        return await self.attach(parent, statements, evidence, seen)

    async def _relation(self, parent: str, child: str) -> str:
        down, up = await gather([self.entailment(parent, child), self.entailment(child, parent)])
        if down is None or up is None:
            return "unjudged"
        if down.entails and up.entails:
            return "equivalent"
        if down.entails:
            return "entailed"
        if up.entails:
            return "entailing"
        # Entailment models often call unrelated texts contradictory, so both directions must agree.
        is_opposed = self.settings.contradictions and down.contradicts and up.contradicts
        return "contradiction" if is_opposed else "unrelated"


def _unseen(statements: Sequence[str], seen: set[tuple[str, ...]]) -> list[str]:
    """Returns the statements that are new to the tree, and notes them. A repeat would count as two."""
    new = []
    for text in statements:
        if _words(text) not in seen:
            seen.add(_words(text))
            new.append(text)
    return new


def seen_with(root: Node) -> set[tuple[str, ...]]:
    return {_words(root.text)}


@dataclass(frozen=True)
class Grown:
    root: Node | None  # None if the judge gave the claim no score
    paraphrases: Counter[str]  # What became of the claim's own paraphrases.
    unjudged: int = 0  # The statements that are left out because a call failed.


@dataclass(frozen=True)
class Grower:
    edges: Edges
    writer: Chat  # It writes the decompositions and the premises.
    paraphraser: Chat

    async def grow(self, claim: Example) -> Grown:
        """Grows a claim's tree level by level. Paraphrases are leaves, and only the claim is decomposed."""
        root = await self.edges.node(claim.response, claim.context)
        if root is None:
            return Grown(None, Counter())
        kinds, seen = self.edges.settings.kinds, seen_with(root)
        tallies: Counter[str] = Counter()
        own_paraphrases: Counter[str] = Counter()
        level = [root]
        for _ in range(self.edges.settings.depth):
            below = []
            for node in level:
                if "decomposition" in kinds and node is root:
                    parts = await self.write("decomposition", node.text)
                    tallies += await self.edges.decompose(node, parts, claim.context, seen)
                if "premises" in kinds:
                    premises = await self.write("premises", node.text)
                    tallies += await self.edges.attach(node, premises, claim.context, seen)
                below += node.parts + node.children  # The paraphrases that follow are not grown further.
                if "paraphrases" in kinds:
                    paraphrases = await self.write("paraphrases", node.text)
                    tally = await self.edges.attach(node, paraphrases, claim.context, seen)
                    tallies += tally
                    if node is root:
                        own_paraphrases = tally
            level = below
        return Grown(root, own_paraphrases, tallies["unjudged"])

    async def write(self, kind: str, statement: str) -> list[str]:
        """Returns one kind of children for a statement, before any of them is checked."""
        chat = self.paraphraser if kind == "paraphrases" else self.writer
        try:
            return read_statements(
                (await chat.reply([user(self.edges.prompt(kind, statement))], 1, kind)).text
            )
        except TooLong:
            return []
