"""Downloads, checks and divides a data source: the same as `sopo prepare`."""

import sys

from sopo.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["prepare", *sys.argv[1:]]))
