import pytest
from playwright.sync_api import expect

from tests.detect.test_server import serving
from tests.support.browser import fits_the_width, visit
from tests.support.examples import save
from tests.support.kinds import IN_WORDS, ROW, use_kinds_by_rule

pytestmark = pytest.mark.slow


def test_the_review_page_says_each_marks_kind(sopo, monkeypatch, profile, phone, tmp_path):
    use_kinds_by_rule(monkeypatch)
    sopo("detect", save(tmp_path / "logs.jsonl", [ROW]), "--model=rule", "--report", tmp_path / "review.html")
    for browser in (profile, phone):
        page = visit(browser, tmp_path / "review.html")
        expect(page.locator("#spans .kind:visible")).to_have_text(IN_WORDS)
        assert fits_the_width(page)


def test_the_servers_page_says_each_spans_kind(monkeypatch, phone):
    use_kinds_by_rule(monkeypatch)
    with serving({"model": "rule"}) as client:
        page = visit(phone, str(client.base_url))
        page.fill("#response", ROW["response"])
        page.click("#check")
        expect(page.locator("h4 .badge")).to_have_text(IN_WORDS)
        assert fits_the_width(page)
