"""Matchers and the fusion model as one: fit, fine-tune, evaluate, enrol, verify."""
