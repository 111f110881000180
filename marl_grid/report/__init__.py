"""Presentation: sentences, tables, charts, HTML and TensorBoard."""
