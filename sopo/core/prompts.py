"""Prompt files: Jinja templates whose variables are checked when they are read."""

from collections.abc import Collection
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import read_text, shipped

# Sandboxed, because a prompt also arrives inside a downloaded model.
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
_EXAMPLE_FIELDS = ("context", "question", "response")
MUST_SHOW = {
    "quotes": "response",
    "verdicts": "context",
}  # for verdicts, the response is fed after the prompt


class Prompt:
    def __init__(
        self, text: str, origin: object, extra_fields: Collection[str] = (), shows: str = "response"
    ) -> None:
        self.text, self.origin = text, origin
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(text))
            self._template = _JINJA.from_string(text)
        except TemplateSyntaxError as error:
            raise InputError(f"{origin}, line {error.lineno}: {error.message}") from None
        self.variables = used
        known = [*_EXAMPLE_FIELDS, *extra_fields]
        if unknown := sorted(used.difference(known)):
            raise InputError(f"{origin}: unknown variable {unknown[0]}; there are {', '.join(known)}")
        if shows not in used:
            raise InputError(f"{origin}: the prompt never shows {{{{ {shows} }}}}")

    @classmethod
    def find(
        cls, name: str, folder: str, extra_fields: Collection[str] = (), shows: str = "response"
    ) -> "Prompt":
        """A shipped prompt by name, or the user's own by path."""
        ours = {path.stem: path for path in sorted(shipped(folder).glob("*.txt"))}
        path = ours.get(name, Path(name))
        if not path.is_file():
            raise InputError(f"{name} is neither a prompt file nor one of {', '.join(ours)}")
        return cls(read_text(path), path, extra_fields, shows)

    def fill(self, example: Example, **extra: object) -> str:
        fields = {name: getattr(example, name) or "" for name in _EXAMPLE_FIELDS}
        try:
            return self._template.render(**fields, **extra)
        except TemplateError as error:
            raise InputError(f"{self.origin}: {error}") from None


def tagger_prompt(name: str) -> Prompt:
    """By name, by path, or as the template itself."""
    if "{{" in name:
        return Prompt(name, "the prompt", ["passages"], shows="passages")
    return Prompt.find(name, "configs/taggers", ["passages"], shows="passages")


def student_prompt(name: str, answer: str = "quotes") -> Prompt:
    if answer == "tags":
        return tagger_prompt("lettucedetect" if name in ("reasoning", "brief") else name)
    if answer == "verdicts" and name in ("reasoning", "brief"):  # these ask for quotes
        name = "verdicts"
    return Prompt.find(name, "configs/prompts", shows=MUST_SHOW[answer])
