"""Train and evaluate a fusion system. Run with --help for the settings."""

from fusion.jobs.cli import train

if __name__ == "__main__":
    train()
