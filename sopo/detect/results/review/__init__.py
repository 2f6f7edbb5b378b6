"""The page on which a person corrects a batch's verdicts: one HTML file, which needs no server."""

from sopo.detect.results.review.page import write_review

__all__ = ["CLEAN_SHARE", "write_review"]

CLEAN_SHARE = 0.2
