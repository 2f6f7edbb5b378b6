"""A regular package, or the `tests` package that a dependency installs would hide it."""
