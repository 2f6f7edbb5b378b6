"""Single-turn inference and its scores."""
