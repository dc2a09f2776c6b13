"""Compares pointflow with the fastest alternatives. Run `python -m benchmarks [NAME...]`."""
