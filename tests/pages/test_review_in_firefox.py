import shutil

import pytest

from sopo import load_examples
from tests.pages.test_review import CLEAN, EDGES, ROW
from tests.support.firefox import running_firefox, wait_for


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("needs firefox-esr or firefox on PATH")
    with running_firefox(program, tmp_path / "firefox") as browser:
        yield browser


@pytest.mark.slow
def test_rows_are_marked_decided_found_downloaded_and_loaded(firefox, write):
    def expect(selector, *texts):
        wait_for(lambda: firefox.texts(selector), list(texts))

    page = write([ROW, CLEAN]).as_uri()
    firefox.ask("Navigate", url=page)
    expect("#response mark", "1987", "40")
    firefox.drag(*firefox.evaluate(EDGES, ["blue"]))
    firefox.click("#mark")
    expect("#response mark", "1987", "40", "blue")
    firefox.click("#spans button")
    expect("#response mark", "40", "blue")
    firefox.press("r")
    expect("#response", CLEAN["answer"])
    firefox.press("u")
    expect("#response mark", "40", "blue")
    firefox.press("j")
    firefox.click("#accept")
    expect("#progress", "2 of 2 reviewed")

    firefox.press("d")
    saved = firefox.downloads / "reviewed.jsonl"
    wait_for(lambda: saved.exists() and saved.read_bytes().count(b"\n"), 2)
    assert [example.quotes for example in load_examples(str(saved))] == [["40", "blue"], []]
    firefox.ask("Refresh")
    expect("#progress", "2 of 2 reviewed")

    firefox.press("cjc")
    expect("#progress", "0 of 2 reviewed")
    firefox.type_into("#search", "tables")
    expect("#count", "1")
    expect("#response mark", "1987", "40")
    firefox.type_into("#files", str(saved))
    expect("#progress", "2 of 2 reviewed")
    expect("#response mark", "40", "blue")
