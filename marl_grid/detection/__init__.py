"""Ranking a utility's own meters."""
