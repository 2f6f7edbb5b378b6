"""Trains variants x seeds and compares them: the same as `sopo ablate`."""

import sys

from sopo.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["ablate", *sys.argv[1:]]))
