class InputError(ValueError):
    """A fault in what the user gave us. The message is one line: where, why, and the remedy."""
