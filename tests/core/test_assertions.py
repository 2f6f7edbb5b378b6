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
    ],
)
def test_a_claim_cannot_hide_in_one(claim):
    assert asserted(claim) == [claim]
