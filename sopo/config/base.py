"""What every section of the configuration is built on."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A table of settings. A setting's docstring is its description in `--help` and in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _no_switch_as_number(cls, values: Any) -> Any:
        """Refuses `true` for a number, which Python would read as 1."""
        if not isinstance(values, dict):
            return values
        for name, value in values.items():
            field = cls.model_fields.get(name)
            if isinstance(value, bool) and field and field.annotation in (int, float):
                raise ValueError(f"{name} takes a number, not true or false")
        return values


def holds_null(value: Any) -> bool:
    """Whether None occurs anywhere in a value. TOML, in which settings are stored, cannot hold it."""
    if isinstance(value, dict):
        return any(holds_null(item) for item in value.values())
    if isinstance(value, list):
        return any(holds_null(item) for item in value)
    return value is None
