"""Scans of any size, read a few tiles at a time: crops to train on, and crops that cover them."""
