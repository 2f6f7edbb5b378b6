"""What a finished batch is written as, besides its lines: labels, a table, and the page for review."""
