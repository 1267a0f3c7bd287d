"""Images to embeddings: frozen backbones."""
