"""The cold start, the RL loop and the run folder."""
