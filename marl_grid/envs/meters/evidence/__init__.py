"""Evidence of theft that builds up over days, and needs neither labels nor a network model."""
