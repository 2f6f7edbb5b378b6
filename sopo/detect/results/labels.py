"""A detector's verdicts as a labelled file, or as Label Studio's pre-annotations."""

import json
from pathlib import Path

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, encode, json_line
from sopo.data.labelled import labelled_row
from sopo.detect.results.checked import Checked
from sopo.detect.results.seal import sealed_file


def write_labels(checked: Checked, path: Path, model: str) -> int:
    """Writes the checked rows with the detector's spans as their labels, and returns how many there are.

    A flagged row without a span is left out, because it would pass for a faithful one.
    """
    rows = ((found, row) for _, found, row in checked.labelled() if found.spans or found.status == "clean")
    author = f"model:{model}"
    count = 0
    with sealed_file(path) as file:
        if path.suffix == ".jsonl":
            for _, example in rows:
                file.write(encode(json_line(label_row(example, author))))
                count += 1
        else:
            file.write(b"[")
            for found, example in rows:
                task = json.dumps(_task(example, found, author), ensure_ascii=False)
                file.write(b",\n" if count else b"\n")
                file.write(encode(task))
                count += 1
            file.write(b"\n]\n")
    return count


def label_row(example: Example, author: str) -> JsonObject:
    """Returns one line of a labelled file, which says who labelled it."""
    row = labelled_row(example) | {"context": example.passages, "labelled_by": author}
    return {"format_version": FORMAT_VERSION, **row}


def _task(example: Example, found: Detection, author: str) -> JsonObject:
    """Returns the row as a task for Label Studio, whose name for the response is `text`."""
    data = {
        "id": example.id,
        "text": example.response,
        "question": example.question or "",
        "context": example.passages,
        "context_text": example.context,  # Label Studio can show only a string
        "source_id": example.source_id,
        **example.columns,
    }
    regions = [
        {
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {"start": span.start, "end": span.end, "text": span.text, "labels": ["unsupported"]},
        }
        for span in found.spans
    ]
    score = {} if found.score is None else {"score": found.score}
    return {
        "data": data,
        "predictions": [{"model_version": author, **score, "result": regions}],
    }
