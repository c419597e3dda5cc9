import io
import struct
import sys
import zipfile

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import fusion
from fusion.datasets.sample import Sample
from fusion.io.media import audio, images
from fusion.io.media.embeddings import read_embedding
from fusion.io.media.word_times import read_word_times
from tests.support import voiced

PICTURE = np.add.outer(4 * np.arange(40), 2 * np.arange(30)).astype(np.uint8)
TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 1
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = 1
        intervals: size = 2
        intervals [1]:
            xmin = 0
            xmax = 5e-05
            text = ""
        intervals [2]:
            xmin = 5e-05
            xmax = 1
            text = "hello"
"""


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


@pytest.mark.parametrize("kind", ["JPEG", "GIF", "AVIF", "JPEG2000", "WEBP", "TIFF", "BMP", "HEIF"])
def test_a_photograph_is_known_by_its_content(kind, tmp_path):
    picture, path = Image.fromarray(PICTURE).convert("RGB"), tmp_path / "a.png"
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").from_pillow(picture).save(path, quality=90)
    else:
        picture.save(path, kind)
    assert images.read_image(path).mean(0) == pytest.approx(PICTURE / 255, abs=0.04)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(fusion.InputError, match="a.png"):
        images.read_image(path)


def test_heic_without_its_extra_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (path := tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(fusion.InputError, match="a.jpg: HEIC .* pip install pillow-heif$"):
        images.check_image(path)


def test_a_tag_of_the_wrong_type_does_not_hide_the_orientation(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(PICTURE)).save(path := tmp_path / "a.jpg", exif=exif, quality=98)
    assert images.read_image(path)[0] == pytest.approx(PICTURE / 255, abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_turned_as_pillow_turns_it(name, orientation, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(PICTURE).save(path := tmp_path / name, exif=exif)
    (expected := Image.fromarray(PICTURE)).info["exif"] = exif.tobytes()
    assert images.read_image(path)[0] * 255 == pytest.approx(
        np.asarray(ImageOps.exif_transpose(expected)), abs=0.01
    )


@pytest.mark.parametrize("shape", [(10**12,), (10**6, 10**6), (1000,)])
def test_the_header_of_an_array_cannot_ask_for_memory(shape, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        with pytest.raises(
            fusion.InputError, match=f"{name}: (it|x) .*(limit|one vector|cut short)"
        ):
            read_embedding(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_textgrid_with_an_exponent(encoding, tmp_path):
    (path := tmp_path / "a.TextGrid").write_text(TEXTGRID, encoding)
    assert read_word_times(path)["", ""].tolist() == [[0.00005, 1]]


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
