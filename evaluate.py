"""Evaluate saved models or plain scores. Run with --help for the settings."""

from fusion.jobs.cli import evaluate

if __name__ == "__main__":
    evaluate()
