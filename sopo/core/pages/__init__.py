"""Self-contained HTML pages, with one style and one content policy."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sopo.core.errors import InputError
from sopo.core.files import reading

_HERE = Path(__file__).parent
_HEAD_BYTES = 1024


def render_page(template: Path, **values: object) -> str:
    """The template extends base.html. A .js file of the same name is the only script that may run."""
    source = template.with_suffix(".js")
    script = source.read_text(encoding="utf-8") if source.exists() else ""
    loader = FileSystemLoader([template.parent, _HERE])
    page = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(template.name)
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return page.render(script=script, script_hash=script_hash, **values)


def check_page_name(path: Path) -> None:
    """Refuses a name that is not a page's, or that holds a page which SOPO did not write."""
    if path.suffix not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html")
    if path.is_file() and path.stat().st_size:
        with reading(path), path.open("rb") as page:
            if b"<title>SOPO" not in page.read(_HEAD_BYTES):
                raise InputError(f"{path} is not one of SOPO's pages; move it, or choose a new name")
