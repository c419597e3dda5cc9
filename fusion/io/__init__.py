"""Reading and writing files: media, tables, scores, checkpoints and the cache."""
