"""Readers of single samples."""
