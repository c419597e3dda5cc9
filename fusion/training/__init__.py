"""Fitting: matchers on a corpus, and the fusion network on their trials."""
