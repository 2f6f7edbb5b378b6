import json

import pytest
from playwright.sync_api import expect

from sopo.core.answer import format_answer
from tests.detect.conftest import judge
from tests.detect.test_server import CHAT, serving
from tests.support.browser import fits_the_width, is_in_sight, visit

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(endpoint):
    endpoint.answer = judge

    def serve(model=(), **options):
        return serving({"model": "judge", "base_url": endpoint.url, **dict(model)}, **options)

    return serve


def check(page, **fields):
    """Fills in the fields, asks for a check, and returns the tone of the result."""
    for name, text in fields.items():
        page.fill(f"#{name}", text)
    page.click("#check")
    expect(page.locator("#check")).to_be_enabled()
    return page.get_attribute("#result", "class")


def test_a_verdict_never_stands_beside_other_text(serve, profile):
    with serve() as client:
        page = visit(profile, str(client.base_url))
        opening = page.inner_text("#result")
        assert check(page, response="It opened in 1978.") == "good"
        page.fill("#context", "Another context.")
        assert (page.inner_text("#result"), page.locator("#turns").is_visible()) == (opening, False)

        held = []
        page.route("**/detect", lambda route: held.append(route))
        with page.expect_request("**/detect"):
            page.click("#check")
        with page.expect_event("requestfailed"):  # The answer for the earlier text is not waited for.
            page.fill("#context", "A third context.")
        assert (page.inner_text("#result"), page.is_enabled("#check")) == (opening, True)


def test_each_failure_says_what_went_wrong_and_what_to_do(serve, profile, endpoint):
    def advice(**fields):
        assert check(page, **fields) == "warning"
        text = page.inner_text("#result")
        assert not any(word in text for word in ("row 1", "token", "Bearer", "fetch", "undefined"))
        return text

    with serve(key="secret") as client:
        page = visit(profile, str(client.base_url))
        assert "Enter the API key" in advice()
        assert "key is wrong" in advice(key="other")
        assert "context is empty" in advice(key="secret", context=" ")
        assert "no context" in advice(context="null")
        endpoint.script = [400]
        assert "did not answer" in advice(context="It opened in 1978.")
        for status in (200, 502):
            page.route("**/detect", lambda route, _, code=status: route.fulfill(status=code, body="<html>"))
            assert "proxy" in advice()
            page.unroute("**/detect")
    assert "cannot be reached" in advice()


def test_a_result_shows_its_score_against_the_threshold_and_its_evidence(serve, profile, endpoint):
    def colour():
        return page.locator("#result").evaluate("node => getComputedStyle(node).backgroundColor")

    with serve({"samples": 4, "temperature": 1, "threshold": 0.6}) as client:
        page = visit(profile, str(client.base_url))
        endpoint.script = [format_answer([])]
        assert check(page, response="🙂 <b>It</b> opened in May 1987.") == "bad"
        assert (page.inner_text("mark.flagged"), page.locator("#turns b, [title]").count()) == ("1987", 0)
        assert page.inner_text("mark.evidence") == "The library on Mill Street opened in May 1978."
        assert all(number in page.inner_text("#turns") for number in ("0.75", "0.60", "0 to 1"))
        scale, score, line = (
            page.locator(name).bounding_box() for name in (".scale", ".score", ".threshold")
        )
        assert score["width"] / scale["width"] == pytest.approx(0.75, abs=0.01)
        assert (line["x"] - scale["x"]) / scale["width"] == pytest.approx(0.6, abs=0.01)

        colours = {colour()}
        for response in ("It has three floors.", ""):
            check(page, response=response)
            colours.add(colour())
        assert len(colours) == 3


def test_on_a_phone_a_conversation_opens_with_its_finding_and_shows_each_turn(serve, phone):
    with serve() as client:
        page = visit(phone, str(client.base_url))
        assert check(page, response="1" * 300) == "bad"
        assert fits_the_width(page)
        page.check("#chat")
        assert check(page, messages="[{") == "warning"
        assert check(page, messages=json.dumps(CHAT)) == "bad"
        assert page.inner_text("#finding").startswith("1 of 2")
        assert is_in_sight(page.locator("#finding"))
        assert is_in_sight(page.locator("mark.flagged"))
        assert page.locator(".badge").evaluate_all("all => all.map(x => x.classList[1])") == ["bad", "good"]
        assert fits_the_width(page)
