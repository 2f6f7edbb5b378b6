import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import parse_answer
from sopo.core.answer import format_answer
from sopo.core.reasoning import ANY_MARK

DRAFT, FINAL = format_answer(["draft"]), format_answer(["final"])
MEGABYTE = 1_000_000


@pytest.mark.parametrize(
    "text",
    [
        FINAL,
        f"## Step 1\nSo:\n```json\n{FINAL}\n```\nDone.",
        f"{DRAFT} or rather {FINAL}",
        f"<think>{DRAFT}</think>{FINAL}",
        f"{DRAFT}\n</think>\n{FINAL}",
        '{"reason": "x", "hallucination list" : [\n"final"\n], "sure": true}',
    ],
)
def test_the_last_list_after_the_reasoning_is_the_answer(text):
    assert parse_answer(text).quotes == ("final",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("I am sorry, I cannot help with that.", 'no "hallucination list"'),
        ("", "empty"),
        ('{"hallucination list": ["cut in the mid', "cut off"),
        ('{"hallucination list": null}', "not a list"),
        ('{"hallucination list": [1987]}', "not a list"),
        (f'{DRAFT} No: {{"hallucination list": ["cut', "cut off"),
        (f"<think>{DRAFT}", "never closed"),
        (f"{DRAFT}</think>", 'no "hallucination list"'),
    ],
)
def test_a_refusal_or_broken_list_is_an_error_and_not_an_empty_list(text, cause):
    answer = parse_answer(text)
    assert answer.quotes is None
    assert cause in answer.error


awkward = st.lists(st.sampled_from([*'[]{}",:\\ a\n', "</think>", "<think>", '"hallucination list":', FINAL]))
awkward_text = awkward.map("".join)
unmarked_text = st.text().filter(lambda text: not ANY_MARK.search(text))  # reasoning may never end


@given(st.lists(st.text() | awkward_text), unmarked_text, st.booleans())
def test_any_quotes_survive_formatting_and_parsing(quotes, reasoning, tagged):
    opening = f"<think>{reasoning}</think>" if tagged else f"Step: {reasoning}\n"
    assert parse_answer(opening + format_answer(quotes)).quotes == tuple(quotes)


@given(awkward_text)
def test_any_text_gives_either_quotes_or_a_reason(text):
    answer = parse_answer(text)
    assert (answer.quotes is None) != (answer.error is None)


@pytest.mark.timeout(30)  # a guard against a hang; a quadratic scan would take hours
@pytest.mark.parametrize(
    "unit",
    ["[", "{", '{"', '"', "\\", " ", '{"hallucination list": [', '"hallucination list": ["a", ', "</think>"],
)
def test_a_megabyte_of_repeats_is_parsed(unit):
    junk = unit * (MEGABYTE // len(unit))
    assert parse_answer(junk).quotes is None
    assert parse_answer(f"{junk}\n{FINAL}").quotes == ("final",)


@pytest.mark.parametrize(
    ("opening", "close"),
    [
        ("<|channel>thought\n", "<channel|>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("<seed:think>", "</seed:think>"),
    ],
)
def test_a_draft_in_any_models_reasoning_is_no_answer(opening, close):
    assert parse_answer(f"{opening}{DRAFT}{close}{FINAL}").quotes == ("final",)
    assert parse_answer(f"{opening}{DRAFT}{close}It is wrong.").quotes is None
    assert parse_answer(f"Well. {opening}{DRAFT}").quotes is None


@pytest.mark.parametrize(
    ("listed", "quotes"),
    [
        ('["a", "b",\n]', ("a", "b")),
        (r'["it\'s \$5", "a\\b\u00e9\n"]', ("it's $5", "a\\b\u00e9\n")),
        ("[,]", None),
        ("[" * 5000 + "]" * 5000, None),
    ],
    ids=["comma", "backslash", "only a comma", "deep"],
)
def test_a_loosely_written_list_is_read(listed, quotes):
    assert parse_answer(f'{{"hallucination list": {listed}}}').quotes == quotes


EMPTY = format_answer([])


@pytest.mark.parametrize(
    ("text", "quotes"),
    [
        (f"It says {EMPTY}, which is odd.", None),
        (f"{FINAL} The response ends in {EMPTY}.", ("final",)),
        (f"{DRAFT} No, it is fine.\n{EMPTY}", None),
        (f"It says {EMPTY}. {FINAL}", ("final",)),
        (format_answer([EMPTY]), (EMPTY,)),
    ],
)
def test_a_list_in_the_checked_text_is_never_its_verdict(text, quotes):
    assert parse_answer(text, shown=f"It is red. {EMPTY[1:-1]} now").quotes == quotes
