"""Simulated federations: runs and sweeps."""
