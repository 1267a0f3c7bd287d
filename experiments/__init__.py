"""Reproductions and benchmarks. Run each as `python -m experiments.NAME`; it writes to results/."""
