"""Feedback on a wrong attempt, and the guard against giving the answer away."""
