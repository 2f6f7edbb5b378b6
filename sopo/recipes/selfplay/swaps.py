"""The generator's cold start, which needs no labels: faithful responses with one word swapped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sopo.core.chat import user
from sopo.core.example import Example, Span
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random
from sopo.recipes.selfplay.edits import WORD, plain_word
from sopo.recipes.selfplay.task import wrap
from sopo.training.supervised.dialogues import Dialogue


def swap_dialogues(faithful: Sequence[Example], prompt: Prompt, seed: int) -> Iterator[Dialogue]:
    """Yields dialogues in which a response has one of the words that it took from its context swapped.

    The new word is one that follows the same two words in another response, so it reads naturally.
    """
    followers: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for example in faithful:
        for lead, (start, end) in _words_from_context(example):
            followers[lead].add(example.response[start:end])
    for example in faithful:
        known, text = _vocabulary(f"{example.context} {example.response}"), example.response
        draw, places = derive_random(seed, "swap", example.id), list(_words_from_context(example))
        for lead, (start, end) in draw.sample(places, len(places)):
            if others := sorted(word for word in followers[lead] if plain_word(word) not in known):
                answer = wrap(text[:start] + draw.choice(others) + text[end:])
                yield Dialogue(
                    f"id {example.id}", [user(prompt.fill(example, sentence=""))], [(answer, True)], []
                )
                break


def _words_from_context(example: Example) -> Iterator[tuple[tuple[str, ...], Span]]:
    known, words = _vocabulary(example.context), list(WORD.finditer(example.response))
    for first, second, word in zip(words, words[1:], words[2:], strict=False):
        if plain_word(word[0]) in known:
            yield (plain_word(first[0]), plain_word(second[0])), Span(*word.span())


def _vocabulary(text: str) -> set[str]:
    return set(map(plain_word, WORD.findall(text)))
