"""Recordings as phones, browsers and pipes write them."""

import io
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from fusion import InputError
from fusion.io.media.audio import check_audio, read_audio
from tests.support import voiced

RATE = 48_000
#: Louder in the middle, so that the bit rate at the start says little about the length.
SOUND = voiced(150, 3, RATE) * np.hanning(3 * RATE).astype(np.float32)
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "500000"}
INDEX_FIRST = {"movflags": "faststart"}


def record(path, container, codec, piped=False, video_seconds=0, options=None):
    """Through a pipe, the writer cannot go back to state the length."""
    pipe = io.BytesIO()
    target = SimpleNamespace(write=pipe.write) if piped else str(path)
    with av.open(target, "w", container, options=options) as output:
        sound = codec and output.add_stream(codec, RATE, layout="mono")
        if video_seconds:
            picture = "libvpx" if container == "webm" else "mpeg4"
            video = output.add_stream(picture, 25, width=32, height=32)
            for number in range(25 * video_seconds):
                frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), number, np.uint8))
                output.mux(video.encode(frame))
            output.mux(video.encode(None))
        if sound:
            frame = av.AudioFrame.from_ndarray(SOUND[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            output.mux([*sound.encode(frame), *sound.encode(None)])
    if piped:
        path.write_bytes(pipe.getvalue())
    return path


def assert_whole(path):
    samples, rate = read_audio(path)
    assert rate == RATE and samples.shape[1] == pytest.approx(len(SOUND), abs=3000)
    assert np.linalg.norm(samples) == pytest.approx(np.linalg.norm(SOUND), rel=0.1)
    assert check_audio(path, 0) > 0


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("webm", "libopus"),
        ("ogg", "libopus"),
        ("mp3", "mp3"),
        ("adts", "aac"),
        ("flac", "flac"),
        ("wav", "pcm_s16le"),
        ("wav", "pcm_s24le"),
        ("aiff", "pcm_s16be"),
        ("au", "pcm_s16be"),
        ("caf", "pcm_s16le"),
    ],
)
def test_every_kind_is_read_whole_whatever_its_name(container, codec, piped, tmp_path):
    assert_whole(path := record(tmp_path / "a.wav", container, codec, piped))
    assert check_audio(path, 0) == pytest.approx(len(SOUND), abs=3000)


@pytest.mark.parametrize("options", [None, INDEX_FIRST, FRAGMENTS])
@pytest.mark.parametrize("codec", ["aac", "alac"])
def test_m4a(codec, options, tmp_path):
    assert_whole(record(tmp_path / "a.m4a", "ipod", codec, options=options))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp4", "aac"), ("webm", "libopus"), ("avi", "pcm_s16le"), ("mpegts", "aac")],
)
def test_the_sound_of_a_video_that_outlasts_it(container, codec, tmp_path):
    assert_whole(record(tmp_path / "a", container, codec, video_seconds=4))


def test_a_video_without_sound_is_told_from_a_damaged_one(tmp_path):
    path = record(tmp_path / "a.mp4", "mp4", None, video_seconds=1)
    for function in (check_audio, read_audio):
        with pytest.raises(InputError, match="a.mp4: it has no audio stream"):
            function(path, None)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="a.mp4: it is damaged"):
        read_audio(path)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.85])
@pytest.mark.parametrize(
    ("container", "codec", "more"),
    [
        ("ipod", "aac", {}),
        ("ipod", "aac", {"options": INDEX_FIRST}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"video_seconds": 3}),
        ("ogg", "libopus", {}),
        ("mp3", "mp3", {}),
        ("aiff", "pcm_s16be", {}),
        ("flac", "flac", {"piped": True}),
    ],
)
def test_a_truncated_recording_is_refused(container, codec, more, share, tmp_path):
    path = record(tmp_path / "a.wav", container, codec, **more)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="a.wav: .*(cut short|damaged)"):
        read_audio(path)


def test_an_mp3_of_varying_bit_rate_without_its_length(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, RATE // 2)
    soundfile.write(path := tmp_path / "a.mp3", np.r_[noise, np.zeros(3 * RATE)], RATE)
    path.write_bytes(path.read_bytes().replace(b"Xing", bytes(4), 1))
    assert read_audio(path)[0].shape[1] == pytest.approx(3.5 * RATE, abs=4000)


def test_joined_mp3_files_are_read_to_the_end(tmp_path):
    path = record(tmp_path / "a.mp3", "mp3", "mp3")
    path.write_bytes(2 * path.read_bytes())
    assert read_audio(path)[0].shape[1] == pytest.approx(2 * len(SOUND), abs=6000)


def test_sphere_with_a_comment(tmp_path):
    soundfile.write(path := tmp_path / "a.sph", SOUND, RATE, "PCM_16", format="NIST")
    data = path.read_bytes()
    path.write_bytes(data[:1024].replace(b"end_head", b"; by hand\nend_head")[:1024] + data[1024:])
    assert read_audio(path)[0][0] == pytest.approx(SOUND, abs=1e-4)


def test_tags_need_not_be_unicode(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "a.wav", "w", RATE, 1) as file:
        file.artist = "Jose"
        file.write(SOUND)
    path.write_bytes(path.read_bytes().replace(b"Jose", b"Jos\xe9", 1))
    assert_whole(path)


def test_ogg_opus_is_decoded_at_its_own_rate(tmp_path):
    soundfile.write(path := tmp_path / "a.opus", voiced(150), 8000, "OPUS", format="OGG")
    samples, rate = read_audio(path)
    assert rate == 8000 and np.array_equal(samples[0], soundfile.read(path, dtype="float32")[0])


@pytest.mark.parametrize("name", ["a.wav", "a.m3u8", "a.ffconcat"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(text, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "other.aac", "adts", "aac")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="not a recording"):
        read_audio(tmp_path / name)
