"""Trains generators against a judge, and audits them against their base."""
