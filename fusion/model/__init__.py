"""Score columns in, a calibrated decision out."""
