"""The deployable ServerApp."""
