"""What an endpoint turns out to be. Only its replies tell, so a job learns it as it goes."""

from dataclasses import dataclass

from sopo.core.errors import SopoError
from sopo.core.files import JsonObject

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")  # they may be raised for answers that were cut off


@dataclass
class Served:
    """Stays the same for all of a job's replies, those of an earlier start included."""

    model: str | None = None  # as its replies name it
    sent: JsonObject | None = None  # the options that it accepted

    def confirm(self, model: str | None, sent: JsonObject | None) -> None:
        """Notes a reply's model and its request's options, and refuses a change. None is unknown."""
        if sent is not None:
            sent = {name: value for name, value in sent.items() if name not in _TOKEN_LIMITS}
        if changes := self.changes(Served(model, sent)):
            raise SopoError(
                f"{' and '.join(changes)}. To keep their results apart, "
                "name the exact model that began this job, or choose a new --out"
            )
        self.model = self.model or model
        self.sent = sent if self.sent is None else self.sent

    def changes(self, later: "Served") -> list[str]:
        changes = []
        if self.model and later.model and self.model != later.model:
            changes.append(f"the endpoint answered as {self.model}, and now as {later.model}")
        if self.sent is not None and later.sent is not None and self.sent != later.sent:
            changes.append(f"the endpoint was sent {self.sent}, and now {later.sent}")
        return changes
