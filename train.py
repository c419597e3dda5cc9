"""Train and evaluate a fusion system. Run with --help for the settings."""

from fusion.cli.main import train

if __name__ == "__main__":
    train()
