import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fusion
from fusion.datasets.sample import Sample
from fusion.io.media import audio, images
from fusion.io.media.word_times import read_word_times
from tests.support import voiced

PICTURE = np.add.outer(4 * np.arange(40), 2 * np.arange(30)).astype(np.uint8)


def pitch_of(path, channel=None):
    recording = Sample(path, "voice", channel=channel).read(torch.device("cpu"))
    assert recording.rate == soundfile.info(path).samplerate
    return fusion.track_pitch(recording.waveform, recording.rate).median().item()


@pytest.mark.parametrize(
    ("name", "options", "rate"),
    [
        ("a.wav", {}, 44_100),
        ("a.flac", {}, 22_050),
        ("a.mp3", {}, 44_100),
        ("a.opus", {"format": "OGG", "subtype": "OPUS"}, 48_000),
        ("a.sph", {"format": "NIST", "subtype": "ULAW"}, 8000),
    ],
)
def test_each_side_of_a_call_in_each_format(name, options, rate, tmp_path):
    soundfile.write(
        path := tmp_path / name, np.c_[voiced(120, 2, rate), voiced(210, 2, rate)], rate, **options
    )
    assert [pitch_of(path, side) for side in (0, 1)] == pytest.approx([120, 210], rel=0.01)
    with pytest.raises(fusion.InputError, match="channel 3 was asked for"):
        audio.check_audio(path, 2)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.nist", "a.png", "a.jpg", "a.pgm"])
@given(share=st.floats(0, 0.85))
def test_a_truncated_file_is_named(name, share, tmp_path):
    path, picture = tmp_path / name, name.endswith(("png", "jpg", "pgm"))
    Image.fromarray(PICTURE).save(path) if picture else soundfile.write(path, voiced(120), 8000)
    path.write_bytes(
        path.read_bytes()[: int(share * path.stat().st_size * (0.7 if picture else 1))]
    )
    with pytest.raises(fusion.InputError, match=name):
        Sample(path, "face" if picture else "voice").read(torch.device("cpu"))


def test_limits_are_checked_from_the_header(tmp_path):
    Image.new("1", (12_000, 11_000)).save(tmp_path / "huge.png")
    with pytest.raises(fusion.InputError, match="limit of 120 megapixels"):
        images.check_image(tmp_path / "huge.png")
    soundfile.write(tmp_path / "long.flac", np.zeros(4000 * 3600 * 4 + 1, np.int16), 4000)
    with pytest.raises(fusion.InputError, match="limit of 4 hours"):
        audio.check_audio(tmp_path / "long.flac", None)


def test_photographs_are_upright_and_in_the_grey_range(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "phone.jpg", exif=turned, quality=98)
    Image.fromarray(PICTURE.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(PICTURE).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(PICTURE).convert("RGB").save(tmp_path / "colour.ppm")
    for path in tmp_path.iterdir():
        for channel in images.read_image(path):
            assert channel == pytest.approx(PICTURE / 255, abs=0.01), path.name


def test_photographs_keep_their_colours(tmp_path):
    Image.new("RGB", (8, 6), (255, 51, 0)).save(tmp_path / "orange.png")
    assert images.read_image(tmp_path / "orange.png")[:, 5, 7] == pytest.approx([1, 0.2, 0])


def test_word_files(tmp_path):
    (ctm := tmp_path / "a.ctm").write_text(
        ";; note\nr A 0.5 0.25 hi 0.9\nr A 1 1 <sil>\nr B 2 1 no\n"
    )
    assert {k: v.tolist() for k, v in read_word_times(ctm).items()} == {
        ("r", "A"): [[0.5, 0.75]],
        ("r", "B"): [[2, 3]],
    }
    (call := tmp_path / "a.text").write_text(
        "sw1A-ms98-a-1 0 1 [silence]\nsw1A-ms98-a-1 1 1.5 hi\n"
    )
    assert read_word_times(call)["", ""].tolist() == [[1, 1.5]]
    ctm.write_text("r A 0.5 0.25 hi\nr A soon 1 no\n")
    with pytest.raises(fusion.InputError, match="a.ctm: line 2"):
        read_word_times(ctm)


@pytest.mark.parametrize("name", ["123_1pcle", "123_2ulaw"])
def test_shortened_sphere_is_decoded_exactly(name, real_data):
    found, expected = (
        audio.read_audio(real_data / "media" / f"{name}{end}", 0) for end in ("_shn.sph", ".wav")
    )
    assert found[1] == expected[1] and np.array_equal(found[0], expected[0])


def test_real_transcripts(real_data):
    paths = [*real_data.glob("media/*.TextGrid"), *real_data.glob("media/*.ctm")]
    words = {path.stem: sum(map(len, read_word_times(path).values())) for path in paths}
    assert words["mary"] == words["bobby_words"] == 4 and len(words) == 5 and all(words.values())
