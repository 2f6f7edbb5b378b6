"""Which edits are hallucinations."""

import re
import unicodedata

from sopo.core.example import Example, Span
from sopo.core.overlap import new_sentences
from sopo.core.sentences import sentence_spans
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.edits import WORD, Edit, apply, plain_word, sentence_openings
from sopo.recipes.selfplay.sentences import Place

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_MOST_REPLACED_WORDS = 4
_LONGEST_GAP = 4  # characters between two new words


async def gate(example: Example, rewrite: str, edit: Edit, judge: Judge) -> str:
    """`contradiction` or `entity` for an edit that passes; else `faithful`, or `unjudged` if a call failed.

    It must pass in the rewrite and alone in the original. Alone, half of a faithful reordering looks false;
    in the rewrite, a harmless edit can stand beside a false one.
    """
    alone, (span,) = apply(example.response, [edit])
    known_text = _known_text(example)
    if _is_padded(example.response[slice(*edit.old)], edit.text) or _scripts(edit.text) - _scripts(
        known_text
    ):
        return "faithful"
    is_entity = _has_new_entity(alone, span, known_text)
    kind = "contradiction"
    for statement in dict.fromkeys([_sentences_at(alone, span), _sentences_at(rewrite, edit.new)]):
        verdict = await judge(example.context, statement)
        if verdict is None:
            return "unjudged"
        if verdict.entails or not (verdict.contradicts or is_entity):
            return "faithful"
        kind = kind if verdict.contradicts else "entity"
    # Where the judge says the same of the faithful sentence, any rewording of it would pass.
    before = await judge(example.context, _sentences_at(example.response, edit.old))
    if before is None:
        return "unjudged"
    is_news = before.entails if kind == "entity" else not before.contradicts
    return kind if is_news else "faithful"


async def sentence_gate(place: Place, new: str, judge: Judge) -> str:
    """The same for a whole sentence, which may also be `baseless`, or `entailed` and so a faithful one."""
    context, known_text = place.example.context, _known_text(place.example)
    if _scripts(new) - _scripts(known_text) or max(map(len, WORD.split(new))) > _LONGEST_GAP:
        return "faithful"
    # The sentence that it rewords is faithful, and far easier for the judge to read than the context.
    for premise in (place.sentence, context) if place.replaces else (context,):
        if (verdict := await judge(premise, new)) is None or verdict.entails:
            return "entailed" if verdict else "unjudged"
    assert verdict
    is_entity = _has_new_entity(new, Span(0, len(new)), known_text)
    is_baseless = bool(new_sentences(Example(id="", context=known_text, response=new)))
    if not (verdict.contradicts or is_entity or (is_baseless and place.replaces)):
        return "baseless" if is_baseless else "faithful"
    if (before := await judge(context, place.sentence)) is None:
        return "unjudged"
    holds = {
        "contradiction": verdict.contradicts and not before.contradicts,
        "entity": is_entity and before.entails,
        "baseless": is_baseless and (before.entails or not place.replaces),
    }
    return next((kind for kind, passes in holds.items() if passes), "faithful")


def _known_text(example: Example) -> str:
    return "\n".join(filter(None, [example.context, example.question, example.response]))


def _is_padded(old: str, new: str) -> bool:
    """A span that is mostly rewording or filler would cost a detector that quotes the false word."""
    return len(WORD.findall(old)) > _MOST_REPLACED_WORDS or max(map(len, WORD.split(new))) > _LONGEST_GAP


def _scripts(text: str) -> set[str]:
    """A look-alike letter from another alphabet makes a new word that no reader could find."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text) if letter.isalpha()}


def _sentences_at(text: str, span: Span) -> str:
    touched = [each for each in sentence_spans(text) if each.start <= span.end and span.start <= each.end]
    return text[touched[0].start : touched[-1].end] if touched else text


def _has_new_entity(text: str, span: Span, known_text: str) -> bool:
    """A number, or a capitalised word that opens no sentence, which the known text lacks."""
    known = {_entity(word) for word in WORD.findall(known_text)}
    openings = sentence_openings(text)
    return any(
        _entity(word[0]) not in known
        and (
            re.search(r"\d", word[0])
            or (word[0][0].isupper() and len(word[0]) > 1 and word.start() not in openings)
        )
        for word in WORD.finditer(text, *span)
    )


def _entity(word: str) -> str:
    return _THOUSANDS.sub("", plain_word(word)).removesuffix("'s")
