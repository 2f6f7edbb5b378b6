"""Prompt files: Jinja templates whose variables are checked when they are read."""

from collections.abc import Collection
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import read_text, shipped
from sopo.core.forms import FORMS, TAGS, AnswerForm

# Sandboxed, because a prompt also arrives inside a downloaded model.
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
_EXAMPLE_FIELDS = ("context", "question", "response")


class Prompt:
    def __init__(
        self, text: str, origin: object, extra_fields: Collection[str] = (), shows: str | None = "response"
    ) -> None:
        """Refuse a template that uses an unknown variable, or that never shows the variable `shows`.

        `origin` names the prompt in messages. It may use `extra_fields` besides an example's texts.
        """
        self.text = text
        self.origin = origin
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(text))
            self._template = _JINJA.from_string(text)
        except TemplateSyntaxError as error:
            raise InputError(f"{origin}, line {error.lineno}: {error.message}") from None
        self.variables = used
        known = [*_EXAMPLE_FIELDS, *extra_fields]
        if unknown := sorted(used.difference(known)):
            raise InputError(f"{origin}: unknown variable {unknown[0]}; there are {', '.join(known)}")
        if shows and shows not in used:
            raise InputError(f"{origin}: the prompt never shows {{{{ {shows} }}}}")

    @classmethod
    def find(
        cls, name: str, folder: str, extra_fields: Collection[str] = (), shows: str | None = "response"
    ) -> "Prompt":
        """Read a shipped prompt of `folder` by its name, or the user's own by its path."""
        ours = {path.stem: path for path in sorted(shipped(folder).glob("*.txt"))}
        path = ours.get(name, Path(name))
        if not path.is_file():
            raise InputError(f"{name} is neither a prompt file nor one of {', '.join(ours)}")
        return cls(read_text(path), path, extra_fields, shows)

    def fill(self, example: Example, **extra: object) -> str:
        """Return the prompt's text for this example."""
        fields = {name: getattr(example, name) or "" for name in _EXAMPLE_FIELDS}
        try:
            return self._template.render(**fields, **extra)
        except TemplateError as error:
            raise InputError(f"{self.origin}: {error}") from None


def tagger_prompt(name: str) -> Prompt:
    """Return a tagger's prompt, given its name, its path or the template itself."""
    if "{{" in name:
        return Prompt(name, "the prompt", ["passages"], TAGS.prompt_shows)
    return Prompt.find(name, TAGS.prompt_folder, ["passages"], TAGS.prompt_shows)


def student_prompt(name: str, answer: AnswerForm = "quotes") -> Prompt:
    """Return the prompt of a model that answers in this form, given the prompt's name or path."""
    form = FORMS[answer]
    is_shipped = any(name in other.prompts for other in FORMS.values())
    if is_shipped and name not in form.prompts:
        raise InputError(
            f"The prompt {name} does not suit a model that answers with {form.name}. "
            f"Choose one of {', '.join(form.prompts)}, or a file."
        )
    file = form.prompts.get(name, name)
    if form.is_encoder:
        return tagger_prompt(file)
    return Prompt.find(file, form.prompt_folder, shows=form.prompt_shows)
