"""Images to embeddings: frozen backbones, and their cache."""
