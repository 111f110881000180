"""The checks that show the mistakes in an environment or a filter before any training."""
