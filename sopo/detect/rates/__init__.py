"""How often responses are flagged, and whether that differs between groups or releases."""
