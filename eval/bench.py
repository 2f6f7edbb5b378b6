"""Times a training step against TRL: the same as `sopo bench`."""

import sys

from sopo.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["bench", *sys.argv[1:]]))
