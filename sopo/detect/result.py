"""Where release 85b9f50 defined these, and so where its pickles look for them."""

from sopo.core.detection import DetectedSpan, Detection

__all__ = ["DetectedSpan", "Detection"]
