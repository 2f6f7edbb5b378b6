"""Entry for `python -m sopo`."""

from sopo.cli import main

raise SystemExit(main())
