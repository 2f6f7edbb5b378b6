"""Other methods, built from the trainer's parts."""
