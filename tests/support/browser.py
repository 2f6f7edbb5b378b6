"""What the tests of pages share. The browser's fixtures are in tests/pages/conftest.py."""

PATIENCE_SECONDS = 120  # how long a condition may take to come true on a busy machine

# Whether the element's middle is on the screen, with nothing over it and no scroll box hiding it.
_IS_IN_SIGHT = """(node) => {
  const box = node.getClientRects()[0];
  return !!box && node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


def visit(profile, address):
    """Opens a file or an address in a new tab."""
    page = profile.new_page()
    page.goto(address if isinstance(address, str) else address.as_uri())
    return page


def is_in_sight(locator):
    return locator.evaluate(_IS_IN_SIGHT)


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
