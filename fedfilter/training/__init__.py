"""The networks, and the one training loop."""
