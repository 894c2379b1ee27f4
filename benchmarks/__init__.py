"""What a call costs. `python -m benchmarks --help` lists the parts."""
