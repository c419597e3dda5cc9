"""Evaluate saved models or plain scores. Run with --help for the settings."""

from fusion.cli.main import evaluate

if __name__ == "__main__":
    evaluate()
