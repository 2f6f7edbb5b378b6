import pytest

from sopo.core.citations import citations_of, passages_by_number

PASSAGES = {1: "The tower is red.", 2: "The gate is blue.", 3: "The wall is long."}


def cited(response, passages=PASSAGES):
    found = citations_of(response, passages)
    return [(response[slice(*each.claim)].strip(" ,."), sorted(each.numbers)) for each in found]


@pytest.mark.parametrize(
    "response",
    [
        "The tower is red [1]. The gate is blue [2, 3].",
        "The tower is red.[1] The gate is blue.[2][3]",
        "The tower is red. [1] The gate is blue. [2], [3]",
        "- The tower is red [1]\n- The gate is blue [3] [2]",
        "The tower is red[1]. The gate is blue [2] and [3].",
        "The tower is red [1]. The gate is blue [2-3].",
        "The tower is red [1], The gate is blue [2,3].",
    ],
)
def test_a_citation_belongs_to_the_words_before_it(response):
    assert cited(response) == [("The tower is red", [1]), ("The gate is blue", [2, 3])]


@pytest.mark.parametrize(
    "response",
    [
        "The first of them is `items[1]`.",
        "To get the fourth, use items[3] in a loop.",
        "The score must lie in the range [1, 10].",
        "You can read more in [the guide][3].",
        "The tower is red [0]. The gate is blue [1].",
        "You can read it in [1](https://example.com).",
        "The tower was built in [1978].",
        "According to [1], it is red.",
        "The tower is red.\n\nSources:\n[1] A guide\n[2] A map",
    ],
)
def test_other_brackets_cite_nothing(response):
    assert cited(response) == []


def test_a_single_passage_or_a_copied_footnote_is_not_checked():
    assert cited("The tower is red [2].", {1: "The tower is red."}) == []
    assert cited("The tower is red [7].", {1: "The tower is red.[7]", 2: "The gate is blue."}) == []


def test_passages_keep_their_own_numbers():
    assert passages_by_number(["[4] Red.", "[2] Blue."]) == {4: "Red.\n", 2: "Blue."}
    assert passages_by_number(["[1] Red.\n[2] Blue."]) == {1: "Red.\n", 2: "Blue."}
    assert list(passages_by_number(["Source 3: Red.", '{"id": 7, "text": "Blue."}'])) == [3, 7]
    assert passages_by_number(["Red.", "Blue."]) == {1: "Red.", 2: "Blue."}
