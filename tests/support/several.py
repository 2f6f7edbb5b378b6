"""`several.py COMMANDS` runs the `sopo` commands in a JSON list, so that they share one start-up."""

import json
import sys

from sopo.cli import main

if __name__ == "__main__":
    for words in json.loads(sys.argv[-1]):
        if code := main(words):
            raise SystemExit(code)
