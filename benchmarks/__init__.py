"""ebhb beside its peers, on the same data and cores: `python -m benchmarks`."""
