"""Where trials come from: score files, and corpora of samples with their protocols."""
