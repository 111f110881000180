"""Saving and loading policies with their filters."""
