import json

from sopo import Example, Span

RESPONSE = "The bridge opened in 1987. It is painted green."
CONTEXT = "The bridge opened in 1978 and is painted green."
BRIDGE = Example(id="bridge", context=CONTEXT, response=RESPONSE, spans=(Span(21, 25),), source_id="s")
CLEAN = Example(id="clean", context=CONTEXT, response="It is painted green.", source_id="s")


def row(name="a", **fields):
    return {"id": name, "context": CONTEXT, "response": RESPONSE, "spans": [[21, 25]], **fields}


def save(path, rows):
    path.write_text("".join(json.dumps(item) + "\n" for item in rows))
    return path


def answers(folder):
    """An evaluation's predictions, without their timings."""
    rows = load(folder / "predictions.jsonl")
    return [
        {key: value for key, value in row.items() if key not in ("seconds", "concurrency")} for row in rows
    ]


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
