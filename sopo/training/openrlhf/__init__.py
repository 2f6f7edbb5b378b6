"""The RL stage on OpenRLHF's Ray trainer."""
