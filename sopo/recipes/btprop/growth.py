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
    """One a line, without list marks and headings."""
    own = (
        conclusion(answer).strip().partition("\nStatement:")[0]
    )  # a small model goes on with examples of its own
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
        """The writer never sees the evidence, so it cannot correct the claim."""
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
        """Parts must each follow from the parent and together give it back, or they are plain children."""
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
        if down.entails or up.entails:
            return (
                "equivalent" if down.entails and up.entails else "entailed" if down.entails else "entailing"
            )
        # Entailment models often call unrelated texts contradictory, so both directions must agree.
        is_opposed = self.settings.contradictions and down.contradicts and up.contradicts
        return "contradiction" if is_opposed else "unrelated"


def _unseen(statements: Sequence[str], seen: set[tuple[str, ...]]) -> list[str]:
    """A statement that stood twice in a tree would count as two witnesses."""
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
    paraphrases: Counter[str]  # what became of the claim's own
    unjudged: int = 0  # statements left out because a call failed


@dataclass(frozen=True)
class Grower:
    edges: Edges
    writer: Chat  # of decompositions and premises
    paraphraser: Chat

    async def grow(self, claim: Example) -> Grown:
        """Level by level. Paraphrases are leaves, and only the claim itself is decomposed."""
        root = await self.edges.node(claim.response, claim.context)
        if root is None:
            return Grown(None, Counter())
        level, seen, own, unjudged = [root], seen_with(root), Counter[str](), 0
        for _ in range(self.edges.settings.depth):
            below = []
            for node in level:
                for kind in ("decomposition", "premises", "paraphrases"):
                    if kind == "paraphrases":
                        below += node.parts + node.children
                    if kind in self.edges.settings.kinds and (kind != "decomposition" or node is root):
                        add = self.edges.decompose if kind == "decomposition" else self.edges.attach
                        tally = await add(node, await self._write(kind, node.text), claim.context, seen)
                        own = tally if node is root and kind == "paraphrases" else own
                        unjudged += tally["unjudged"]
            level = below
        return Grown(root, own, unjudged)

    async def _write(self, kind: str, statement: str) -> list[str]:
        chat = self.paraphraser if kind == "paraphrases" else self.writer
        try:
            return read_statements(
                (await chat.reply([user(self.edges.prompt(kind, statement))], 1, kind)).text
            )
        except TooLong:
            return []
