"""Times a training step, ours and TRL's. Not part of the public API."""
