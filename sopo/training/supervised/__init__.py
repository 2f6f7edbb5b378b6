"""The cold start: its dialogues, and the stage that learns them."""
