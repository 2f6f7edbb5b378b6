"""Tells text that is plainly not English from English, names, records and code."""

from functools import cache
from typing import Any

import regex

_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")
_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())
# A word of prose stands between spaces, which a key, a path or a call does not.
_WORD = regex.compile(r"(?<!\S)[¿¡]?([\p{L}\p{M}]++(?:['’-][\p{L}\p{M}]++)*+)[.,;!?]?(?!\S)")
_ONLY_ENGLISH = frozenset(
    [
        "the",
        "and",
        "with",
        "that",
        "this",
        "from",
        "which",
        "it",
        "its",
        "they",
        "you",
        "have",
        "not",
        "written",
    ]
)
# Common small words of other languages in Latin letters, without those that are English words too.
_NEVER_ENGLISH = regex.compile(
    r"le|la|les|un|une|des|du|de|en|et|est|sont|il|elle|je|nous|vous|ne|pas|dans|avec|sur|au|[cdjln]['’].+"
    r"|el|los|las|una|del|es|se|que|por|para|y|di|che|della|sono|gli|um|uma|em|da|foi|os"
    r"|der|das|ein|eine|und|ist|sind|nicht|wurde|ich|wir|sie|mit|von|zu|im|auf|het|een|niet|zijn|werd"
    r"|och|og|ett|er|ikke|inte|ja|ei|oli|jest|nie|na|az|egy|este|bir|ve|bu|yang|dan|ini|itu|tidak|ang|ng"
)
_ENGLISH_SHARE = 0.05  # of the words; English prose has about three times as many of those
_SAMPLE = 20_000  # characters
_LEAST_WORDS, _FEW_WORDS = 3, 8
_SURE = 0.4  # Another language needs this probability.
_LEAST_ODDS = 50  # It must also be this many times as likely as English.


def other_language(text: str) -> str | None:
    """Gives "another script" or "another language" if most of the text is in one, and otherwise None."""
    sample = text[:_SAMPLE]
    if _is_in_another_script(sample):
        return "another script"
    if _is_plainly_english(sample.split()):  # This settles most text, and is far quicker than what follows.
        return None
    found = _WORD.findall(sample.lower() if sample.isupper() else sample)
    # After the first word, those with capitals are left out as names.
    words = [word.lower() for number, word in enumerate(found) if number == 0 or word.islower()]
    is_a_list_of_names = len(words) < _FEW_WORDS and 2 * len(words) <= len(found)  # with their "van" and "da"
    if len(words) < _LEAST_WORDS or is_a_list_of_names or _is_plainly_english(words):
        return None
    if not _is_running_text(words, commas=sample.count(",")):
        return None
    chances = dict(_identifier().rank(" ".join(words)))
    best = max(chances.values())
    return "another language" if best >= max(_SURE, _LEAST_ODDS * chances["en"]) else None


def _is_in_another_script(text: str) -> bool:
    if 2 * len(text.encode("ascii", "ignore").translate(None, _NOT_LETTERS)) >= len(text):
        return False  # Most of its characters are the letters a to z.
    return 2 * len(_LATIN.findall(text)) < len(_LETTER.findall(text))


def _is_plainly_english(words: list[str]) -> bool:
    return sum(word in _ONLY_ENGLISH for word in words) >= _ENGLISH_SHARE * len(words)


def _is_running_text(words: list[str], commas: int) -> bool:
    """Whether the words read as prose. A few words, or a list, may only be borrowed from a language.

    Those count only if they have that language's small words or accents.
    """
    if len(words) >= _FEW_WORDS and len(words) > 2 * commas:
        return True
    has_accents = not commas and not all(word.replace("’", "").isascii() for word in words)
    return has_accents or any(map(_NEVER_ENGLISH.fullmatch, words))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
