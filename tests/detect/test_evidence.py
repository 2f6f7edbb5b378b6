import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from sopo import Detector
from sopo.core.closest import lines_of

RECORD = {f"field{n}": f"value {n} " * 5 for n in range(30)} | {"parking": "street only"}


def evidence(context, response, *quotes):
    return [span.evidence for span in Detector(lambda _: quotes).detect(context, response).spans]


@pytest.mark.parametrize(
    ("sentences", "response", "quote"),
    [
        (
            ["The bridge is green.", "The bridge opened in 1978.", "It is long."],
            "The bridge opened in 1987.",
            "1987",
        ),
        (["大桥是绿色的。", "大桥于1978年开通。", "它很长。"], "大桥于1987年开通。", "1987"),
        (["Мост зелёный.", "Мост открыли в 1978 году.", "Он длинный."], "МОСТ ОТКРЫЛСЯ позже.", "позже"),  # noqa: RUF001
    ],
)
def test_the_evidence_is_the_sentence_about_the_same_thing(sentences, response, quote):
    assert evidence(" ".join(sentences), response, quote) == [sentences[1]]


def test_each_span_has_its_own_or_none():
    response = "It is painted red. Dragons live nearby. It opened in 1987."
    found = evidence("It opened in 1978. It is painted green.", response, "red", "Dragons", "1987")
    assert found == ["It is painted green.", None, "It opened in 1978."]


def test_of_a_record_it_is_a_short_part():
    (found,) = evidence(RECORD, "There is garage parking.", "garage")
    assert '"parking": "street only"' in found and found in json.dumps(RECORD) and len(found) <= 401


def test_the_search_of_a_long_context_stalls_no_other_row(monkeypatch):
    long, has_begun, may_end = "It is long. " * 1000 + "It opened in 1978.", Event(), Event()

    def slow(text):
        if text == long:
            has_begun.set()
            assert may_end.wait(300)  # only a guard against a hang
        return lines_of(text)

    monkeypatch.setattr("sopo.detect.evidence.lines_of", slow)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(evidence, long, "It opened in 1987.", "1987")
        assert has_begun.wait(300)
        assert evidence("It is green.", "It is red.", "red") == ["It is green."]
        may_end.set()
        assert waiting.result() == ["It opened in 1978."]
