"""Labelling the users' own files with a saved model."""
