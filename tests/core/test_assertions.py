import pytest

from sopo.core.assertions import assertion_spans


def asserted(response):
    return [response[start:end] for start, end in assertion_spans(response)]


@pytest.mark.parametrize(
    "aside",
    [
        "## Opening hours",
        "**Step 1**",
        "Here is what I found:",
        "Would you like to know more?",
        "I could not find that in the documents.",
        "I'm sorry, but I can't answer that based on the given passages.",
        "Unfortunately, the context does not mention the fee.",
        "Based on the provided context, there is no information about the fee.",
        "Unable to answer based on given passages.",
        "I don't have enough information to answer.",
        "I am unable to provide an answer.",
        "The passages contain no information on the fee.",
        "There is no mention of a fee.",
        "Hi there, thanks for reaching out!",
        "I hope this helps! Let me know if you have any other questions.",
        "If you need anything else, feel free to ask.",
        "<think>It may be 40 euros.</think>",
    ],
)
def test_headings_questions_refusals_and_reasoning_assert_nothing(aside):
    assert asserted(f"{aside}\nIt is red.") == ["It is red."]


@pytest.mark.parametrize(
    "claim",
    [
        "Sorry, the shop is closed on Sundays.",
        "I don't know the fee, but the shop opens at nine.",
        "The passages do not mention it; it is red.",
        "It opened in 1987 with these features:",
        "**It is closed.**",
        "Closed",
        "**Paris**",
        "It opened in May and the passage does not mention its architect.",
        "It opened in May (the day is not stated in the text).",
        "It has five floors, would you like a map?",
        "The library has five floors, which hold the following:",
        "Thanks for asking, the shop is closed.",
        "If you need help, call the night desk.",
        "The Basic plan has no data cap.",
        "We will not charge you a cancellation fee.",
        "We cannot ship to Canada.",
        "We are unable to ship to Canada.",
        "We cannot provide refunds.",
        "We do not have a store in Berlin.",
        "We keep no information about you.",
        "The contract text does not cover water damage.",
        "The data plan does not provide roaming.",
        "There is no source code escrow in this deal.",
    ],
)
def test_a_claim_cannot_hide_in_one(claim):
    assert asserted(claim) == [claim]
