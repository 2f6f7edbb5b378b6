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
    """Returns the number of rows. A flag whose quotes were all lost would pass for a faithful row."""
    rows = ((found, row) for _, found, row in checked.labelled() if found.spans or found.status == "clean")
    author, count = f"model:{model}", 0
    with sealed_file(path) as file:
        if path.suffix == ".jsonl":
            for _, example in rows:
                file.write(encode(json_line(label_row(example, author))))
                count += 1
        else:
            file.write(b"[")
            for found, example in rows:
                task = json.dumps(_task(example, found, author), ensure_ascii=False)
                file.write(encode(f"{',' if count else ''}\n{task}"))
                count += 1
            file.write(b"\n]\n")
    return count


def label_row(example: Example, author: str) -> JsonObject:
    row = labelled_row(example) | {"context": example.passages, "labelled_by": author}
    return {"format_version": FORMAT_VERSION, **row}


def _task(example: Example, found: Detection, author: str) -> JsonObject:
    """Label Studio shows only strings, so the passages go both ways. `text` is its name for the response."""
    data = {"id": example.id, "text": example.response, "question": example.question or ""}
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
        "data": data | {"context": example.passages, "context_text": example.context},
        "predictions": [{"model_version": author, **score, "result": regions}],
    }
