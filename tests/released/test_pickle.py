import pickle
from pathlib import Path

from sopo import DetectedSpan, Detection


def test_a_detection_that_the_release_pickled_loads():
    found = pickle.loads((Path(__file__).with_name("85b9f50") / "detection.pickle").read_bytes())
    expected = Detection(status="hallucinated", spans=(DetectedSpan(3, 7, "1987"),))
    assert (found, found.to_dict()) == (expected, expected.to_dict())
