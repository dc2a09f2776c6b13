"""Comparison tables, figures and the HTML page."""
