"""Every command and public call, timed beside its peers. `python -m tools.benchmarks --help` says how."""
