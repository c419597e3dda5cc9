"""Corpora of recordings, photographs and embeddings."""
