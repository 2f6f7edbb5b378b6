"""What a check reports."""

from dataclasses import dataclass, field
from typing import Literal

from sopo.core.errors import SopoError
from sopo.core.files import JsonObject


@dataclass(frozen=True)
class Finding:
    text: str
    figures: JsonObject = field(default_factory=dict)
    status: Literal["ok", "failed", "left out"] = "ok"


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise SopoError(fault)
