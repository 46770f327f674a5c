"""Races nnkit against PyTorch: ``python -m benchmarks.race --help``."""
