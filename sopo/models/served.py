"""What an endpoint turns out to be. Only its replies tell, so a job learns it as it goes."""

from dataclasses import dataclass

from sopo.core.errors import SopoError
from sopo.core.files import JsonObject

# These may change within a job. A token limit is raised for answers that were cut off, and the effort only
# repeats what `chat_template_kwargs` has asked for.
_UNRECORDED = ("max_tokens", "max_completion_tokens", "reasoning_effort")


@dataclass
class Served:
    """The model behind an endpoint. It must stay the same throughout a job, also after a resume."""

    model: str | None = None  # as its replies name it
    sent: JsonObject | None = None  # the options that it accepted

    def confirm(self, model: str | None, sent: JsonObject | None) -> None:
        """Note a reply's model and its request's options, and refuse a change. None means unknown."""
        if sent is not None:
            sent = {name: value for name, value in sent.items() if name not in _UNRECORDED}
        if changes := self.changes(Served(model, sent)):
            raise SopoError(
                f"{' and '.join(changes)}. To keep their results apart, "
                "name the exact model that began this job, or choose a new --out"
            )
        self.model = self.model or model
        if self.sent is None:
            self.sent = sent

    def changes(self, later: "Served") -> list[str]:
        """Say in words what differs, of the things that both know."""
        changes = []
        if self.model and later.model and self.model != later.model:
            changes.append(f"the endpoint answered as {self.model}, and now as {later.model}")
        if self.sent is not None and later.sent is not None and self.sent != later.sent:
            changes.append(f"the endpoint was sent {self.sent}, and now {later.sent}")
        return changes
