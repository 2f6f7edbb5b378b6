"""Which edits are hallucinations."""

import re
import unicodedata

from sopo.core.example import Example, Span
from sopo.core.overlap import content_stems, new_sentences
from sopo.core.sentences import sentence_spans
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.edits import WORD, Edit, apply, plain_word, sentence_openings
from sopo.recipes.selfplay.gaps import Gap
from sopo.recipes.selfplay.sentences import Place

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_MOST_REPLACED_WORDS = 4
_LEAST_NEW_WORDS = 4  # in a sentence that fills a gap
_LONGEST_SPACE = 4  # At most this many characters may stand between two new words.


async def gate(example: Example, rewrite: str, edit: Edit, judge: Judge) -> str:
    """Returns `contradiction` or `entity` for an edit that is a hallucination, or else `faithful`.

    If a call failed, it returns `unjudged`. An edit must pass both in the rewrite and alone in the original.
    Alone, half of a faithful reordering looks false. In the rewrite, a harmless edit may stand
    beside a false one.
    """
    alone, (span,) = apply(example.response, [edit])
    known_text = _known_text(example)
    has_new_script = bool(_scripts(edit.text) - _scripts(known_text))
    if has_new_script or _is_padded(example.response[slice(*edit.old)], edit.text):
        return "faithful"
    is_entity = _has_new_entity(alone, span, known_text)
    kind = "contradiction"
    for statement in dict.fromkeys([_sentences_at(alone, span), _sentences_at(rewrite, edit.new)]):
        verdict = await judge(example.context, statement)
        if verdict is None:
            return "unjudged"
        if verdict.entails or not (verdict.contradicts or is_entity):
            return "faithful"
        if not verdict.contradicts:
            kind = "entity"
    # Where the judge says the same of the faithful sentence, any rewording of it would pass.
    before = await judge(example.context, _sentences_at(example.response, edit.old))
    if before is None:
        return "unjudged"
    is_news = before.entails if kind == "entity" else not before.contradicts
    return kind if is_news else "faithful"


async def sentence_gate(place: Place, new: str, judge: Judge) -> str:
    """Does what `gate` does for a whole new sentence, which may also be `baseless` or `entailed`."""
    context, known_text = place.example.context, _known_text(place.example)
    if _is_garbled(new, known_text):
        return "faithful"
    # The sentence that it rewords is faithful, and far easier for the judge to read than the context.
    premises = [place.sentence, context] if place.replaces else [context]
    for premise in premises:
        verdict = await judge(premise, new)
        if verdict is None:
            return "unjudged"
        if verdict.entails:
            return "entailed"
    assert verdict
    is_entity = _has_new_entity(new, Span(0, len(new)), known_text)
    is_baseless = bool(new_sentences(Example(id="", context=known_text, response=new)))
    if not (verdict.contradicts or is_entity or (is_baseless and place.replaces)):
        return "baseless" if is_baseless else "faithful"
    if (before := await judge(context, place.sentence)) is None:
        return "unjudged"
    if verdict.contradicts and not before.contradicts:
        return "contradiction"
    if is_entity and before.entails:
        return "entity"
    if is_baseless and (before.entails or not place.replaces):
        return "baseless"
    return "faithful"


async def gap_gate(gap: Gap, new: str, judge: Judge) -> str:
    """Does what `sentence_gate` does for the sentence that fills a gap."""
    known_text = _known_text(gap.example)
    if _is_garbled(new, known_text):
        return "faithful"
    by_sentence = await judge(gap.sentence, new)
    if by_sentence is None:
        return "unjudged"
    if by_sentence.entails:
        return "entailed"
    # The judge often misses support in a long context, so its doubt alone is not enough.
    if len(set(content_stems(new)) - set(content_stems(known_text))) < _LEAST_NEW_WORDS:
        return "faithful"
    by_context = await judge(gap.example.context, new)
    if by_context is None:
        return "unjudged"
    return "faithful" if by_context.entails else "baseless"


def _is_garbled(sentence: str, known_text: str) -> bool:
    """Tells whether a sentence has letters of a new alphabet, or a long run of other characters."""
    has_new_script = bool(_scripts(sentence) - _scripts(known_text))
    return has_new_script or max(map(len, WORD.split(sentence))) > _LONGEST_SPACE


def _known_text(example: Example) -> str:
    return "\n".join(filter(None, [example.context, example.question, example.response]))


def _is_padded(old: str, new: str) -> bool:
    """Tells whether an edit is mostly rewording or filler. Quoting only its false word would score low."""
    return len(WORD.findall(old)) > _MOST_REPLACED_WORDS or max(map(len, WORD.split(new))) > _LONGEST_SPACE


def _scripts(text: str) -> set[str]:
    """Returns the alphabets in a text. A look-alike letter from another would be an edit that no one sees."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text) if letter.isalpha()}


def _sentences_at(text: str, span: Span) -> str:
    touched = [each for each in sentence_spans(text) if each.start <= span.end and span.start <= each.end]
    return text[touched[0].start : touched[-1].end] if touched else text


def _has_new_entity(text: str, span: Span, known_text: str) -> bool:
    """Tells whether a span has a new number, or a new capitalised word that does not open a sentence."""
    known = {_entity(word) for word in WORD.findall(known_text)}
    openings = sentence_openings(text)
    for match in WORD.finditer(text, *span):
        word = match[0]
        is_number = re.search(r"\d", word) is not None
        is_name = word[0].isupper() and len(word) > 1 and match.start() not in openings
        if (is_number or is_name) and _entity(word) not in known:
            return True
    return False


def _entity(word: str) -> str:
    return _THOUSANDS.sub("", plain_word(word)).removesuffix("'s")
