"""From a decoded sample to what the matchers of its modality ask for."""
