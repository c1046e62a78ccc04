"""Results to look at: an HTML page for an alignment, and PNG pictures."""
