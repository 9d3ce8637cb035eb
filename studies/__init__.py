"""Benchmarks and experiments. Each runs as `python -m studies.NAME`."""
