"""Self-contained HTML pages, with one style and one content policy."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sopo.core.errors import InputError
from sopo.core.files import reading

_HERE = Path(__file__).parent
_HEAD_BYTES = 1024


def render_page(template: Path, scripts: Sequence[str] = (), **values: object) -> str:
    """Fills in a template that extends base.html.

    `scripts` names JavaScript files in the template's folder or in this one; the default is any that has the
    template's name. They are joined into `script`, which is the only script that the page's policy lets run.
    """
    loader = FileSystemLoader([template.parent, _HERE])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["thousands"] = "{:,}".format
    if not scripts and template.with_suffix(".js").exists():
        scripts = [f"{template.stem}.js"]
    sources = [loader.get_source(environment, name)[0] for name in scripts]
    script = "\n".join(['"use strict";', *sources])
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template.name).render(script=script, script_hash=script_hash, **values)


def check_page_name(path: Path) -> None:
    """Refuses a name that is not a page's, or that holds a page which SOPO did not write."""
    if path.suffix not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html")
    if path.is_file() and path.stat().st_size:
        with reading(path), path.open("rb") as page:
            if b"<title>SOPO" not in page.read(_HEAD_BYTES):
                raise InputError(f"{path} is not one of SOPO's pages; move it, or choose a new name")
