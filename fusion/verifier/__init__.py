"""What `fusion.load` returns: a trained system that enrols, verifies, identifies and exports."""
