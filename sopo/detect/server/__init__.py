"""A detector over HTTP. It needs the `serve` extra."""
