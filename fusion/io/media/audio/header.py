"""What a recording says of itself, and the limits that it must keep."""

from dataclasses import dataclass
from pathlib import Path

from fusion.errors import InputError

MAX_HOURS = 4
RATES = (4000, 384_000)
BLOCK_FRAMES = 2**16
#: A writer that cannot seek back leaves about this many bytes, or more, as the length.
PLACEHOLDER_BYTES = 0x7E000000
CUT_SHORT = "the recording is cut short"


@dataclass(frozen=True)
class Header:
    """`seconds` is None where the writer could not go back to fill it in."""

    rate: int
    channels: int
    seconds: float | None

    def check(self, channel: int | None) -> None:
        if not RATES[0] <= self.rate <= RATES[1]:
            raise InputError(f"its rate of {self.rate} Hz is outside {RATES[0]} to {RATES[1]} Hz")
        check_length(self.seconds or 0)
        if channel is not None and channel >= self.channels:
            raise InputError(f"channel {channel + 1} was asked for, but it has {self.channels}")


def falls_short(path: Path, stated_bytes: float) -> bool:
    return path.stat().st_size + 1 < stated_bytes < PLACEHOLDER_BYTES


def check_length(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise InputError(f"it is longer than the limit of {MAX_HOURS} hours; cut it into parts")
