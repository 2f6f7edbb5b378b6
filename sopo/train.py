"""Entry for `deepspeed sopo/train.py CONFIG ...`, the same as `sopo train CONFIG ...`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this folder first on the path, where its modules would hide others of the same name.
    package = Path(__file__).resolve().parent
    sys.path[:] = [str(package.parent) if entry == str(package) else entry for entry in sys.path]
    from sopo.cli import main

    raise SystemExit(main(["train", *sys.argv[1:]]))
