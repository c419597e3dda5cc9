"""Measures of verification and identification, as tensor code on any device."""
