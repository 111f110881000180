"""Playing saved policies against each other, and reporting what happened."""
