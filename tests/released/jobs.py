"""Three jobs against a scripted model. `python -m tests.released.jobs FOLDER` stores them unfinished."""

import sys
from contextlib import chdir
from pathlib import Path

from sopo.cli import main
from tests.support.endpoint import Endpoint
from tests.support.examples import row, save

ANSWERED = 3  # calls of each job


def answer(request):
    return '{"hallucination list": []}' if "hallucination list" in str(request) else "Yes."


def write_inputs():
    rows = [row(n, context=f"It is {n}.", response=f"It is {n}!", spans=[], split="train") for n in range(40)]
    save(Path("rows.jsonl"), rows)
    save(Path("logs.jsonl"), rows[:6])
    Path("config.toml").write_text('data.source = "rows.jsonl"')


def commands(url):
    teacher = f"--teacher.backend openai --teacher.model m --teacher.base_url {url} --teacher.concurrency 1"
    factuality = "factuality a=logs.jsonl b=logs.jsonl --claims sentences --concurrency 1"
    return {
        "detect": f"detect logs.jsonl --model m --base-url {url} --concurrency 1 --out detect/out.jsonl",
        "eval": f"eval --data logs.jsonl --split train --model m --base-url {url} --concurrency 1 --out eval",
        "coldstart": f"coldstart config.toml {teacher} --candidates 1 --limit 6 --out coldstart",
        "factuality": f"{factuality} --judge m {url} --out factuality",
        "detector": f"{factuality} --detector m {url} --out detector",
    }


if __name__ == "__main__":
    with chdir(sys.argv[1]), Endpoint() as endpoint:
        write_inputs()
        endpoint.answer = lambda request: answer(request) if len(endpoint.requests) <= ANSWERED else 401
        for command in commands(endpoint.url).values():
            endpoint.requests.clear()
            assert main(command.split()) == 1
