"""Convex fits that fusers and calibration share, and the choice of a setting on folds."""
