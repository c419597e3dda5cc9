"""A few upright frames of a video, found by seeking, so that its length costs nothing."""

from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from fusion.errors import InputError, blaming
from fusion.io.media.audio.ffmpeg import open_container
from fusion.io.media.images import WORKING_PIXELS, WORKING_SIDE, check_pixels

SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".webm",
    ".mkv",
    ".avi",
    ".mpg",
    ".mpeg",
    ".3gp",
    ".wmv",
    ".mts",
)


def check_video(path: Path) -> int:
    """Refuse what can be seen to be wrong without decoding, and estimate a frame's values."""
    with blaming(path), path.open("rb") as file, open_container(file) as container:
        track = _picture(container)
        return 3 * min(_pixels(track), WORKING_PIXELS) if track else 0


def read_frames(path: Path, shares: Iterable[float]) -> list[np.ndarray]:
    """RGB levels (3, height, width) from 0 to 1, at these rising shares of the length."""
    with blaming(path), path.open("rb") as file, open_container(file) as container:
        if not (track := _picture(container)):
            raise InputError("it has no pictures")
        start, length = track.start_time or 0, track.duration or _measured(container, track)
        frames = []
        for time in (start + int(share * length) for share in shares):
            container.seek(time, stream=track)
            frame = None
            for frame in container.decode(track):
                if (frame.pts or 0) >= time:
                    break
            if frame:
                frames.append(_upright(frame, track))
        if not frames:
            raise InputError("its pictures are damaged or cut short")
        return frames


def _picture(container: InputContainer) -> av.VideoStream | None:
    """A recording's cover is no video."""
    tracks = (t for t in container.streams.video if not t.disposition & t.disposition.attached_pic)
    if (track := next(tracks, None)) is None:
        return None
    if not track.codec_context:
        raise InputError("its pictures are of a kind that cannot be decoded")
    check_pixels(_pixels(track))
    return track


def _measured(container: InputContainer, track: av.VideoStream) -> int:
    """In the track's ticks. A browser states no length, so its packets are then counted through."""
    if container.duration and track.time_base:
        return int(container.duration / av.time_base / track.time_base)
    last = max((packet.pts or 0 for packet in container.demux(track)), default=0)
    return last - (track.start_time or 0)


def _upright(frame: av.VideoFrame, track: av.VideoStream) -> np.ndarray:
    width, height = frame.width * float(track.sample_aspect_ratio or 1), frame.height
    reduction = max(1, min(width, height) // WORKING_SIDE)
    width, height = (max(1, round(side / reduction)) for side in (width, height))
    pixels = frame.to_ndarray(format="rgb24", interpolation="AREA", width=width, height=height)
    return np.rot90(pixels, round(frame.rotation / 90)).transpose(2, 0, 1) / np.float32(255)


def _pixels(track: av.VideoStream) -> int:
    return track.codec_context.width * track.codec_context.height
