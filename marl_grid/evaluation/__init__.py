"""Playing saved policies against each other, and the figures that follow."""
