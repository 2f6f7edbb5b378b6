"""Single-turn inference with no teacher: the same as `sopo eval`."""

import sys

from sopo.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["eval", *sys.argv[1:]]))
