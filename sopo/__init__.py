"""SOPO trains hallucination span detectors. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sopo.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import the API when one of its names is first used, so that the command starts at once."""
        if name == "__all__" or not name.startswith("_"):
            api = import_module("sopo.api")
            if name in ("__all__", *api.__all__):
                return getattr(api, name)
            if name in globals():  # a subpackage that the API has imported
                return globals()[name]
        raise AttributeError(f"module 'sopo' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *import_module("sopo.api").__all__]
