"""The two programs and the sweep: the only code that knows Hydra."""
