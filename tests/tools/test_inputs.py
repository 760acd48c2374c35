"""Ordinary files give the same inputs as clean ones."""

import re
import struct

import numpy as np
import pytest
import soundfile
import tifffile
from helpers import FLOAT, X
from PIL import Image

from delegate import InputError, Quantization
from delegate.testing import Kind, Model
from delegate.tools import prepare
from delegate.tools.inputs.labels import LabelFile

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)
WAVE = np.arange(-4, 4) / 8


@pytest.fixture
def taking(saved):
    """A model with inputs t0, t1, ... of these shapes."""

    def build(*shapes, kind=FLOAT, **details):
        model = Model()
        for x in [model.input(shape, kind, **details) for shape in shapes]:
            model.op("RESHAPE", [x, model.constant([-1])], kind)
        return saved(model)

    return build


def rotated_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif)


IMAGES = {
    "rgb": (lambda path: Image.fromarray(COLOUR).save(path), COLOUR),
    "rgba": (lambda path: Image.fromarray(COLOUR).convert("RGBA").save(path), COLOUR),
    "palette": (lambda path: Image.fromarray(COLOUR).quantize(24).save(path), COLOUR),
    "cmyk": (lambda path: Image.fromarray(COLOUR).convert("CMYK").save(path, "TIFF"), COLOUR),
    "exif": (rotated_by_exif, COLOUR),
    "grey": (lambda path: Image.fromarray(GREY).save(path), np.dstack([GREY] * 3)),
    "grey16": (lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path), np.dstack([GREY] * 3)),
    "float": (lambda path: Image.fromarray(GREY / np.float32(255)).save(path, "TIFF"), np.dstack([GREY] * 3)),
    "transparent": (lambda path: Image.new("RGBA", (12, 8)).save(path), np.full((4, 6, 3), 255)),
}


@pytest.mark.parametrize("form", IMAGES)
def test_forms_of_image(taking, tmp_path, form):
    write, expected = IMAGES[form]
    write(tmp_path / "photo.png")
    job = prepare(taking((1, 4, 6, 3), kind=Kind.of("uint8")), [tmp_path / "photo.png"])
    assert job.given["t0"].tolist() == [expected.tolist()]


@pytest.mark.parametrize(
    ("values", "white"),
    [*((np.uint16(np.rint(GREY * (white / 255))), white) for white in (4095, 16383)), (GREY.astype(np.float32), 255)],
)
def test_the_range_of_a_deep_image_is_found_or_given(taking, tmp_path, values, white):
    Image.fromarray(values).save(tmp_path / "scan.tif")
    model = taking((4, 6), kind=Kind.of("uint8"))
    with pytest.warns(UserWarning, match=f"assumed, with black at 0 and white at {white}; --input-range"):
        np.testing.assert_array_equal(prepare(model, [tmp_path / "scan.tif"]).given["t0"], GREY)
    halved = prepare(model, [tmp_path / "scan.tif"], input_range=(0, 2 * white)).given["t0"]
    np.testing.assert_array_equal(halved, GREY // 2)


@pytest.mark.parametrize(
    ("name", "write", "damage"),
    [
        (
            "a.tif",
            lambda path: tifffile.imwrite(path, COLOUR, photometric="rgb", compression="zlib"),
            lambda content: content[:-9],
        ),
        ("a.qoi", lambda path: path.write_bytes(b"qoif" + struct.pack(">IIBB", 6, 4, 3, 0)), lambda content: content),
        ("a.npy", lambda path: np.save(path, COLOUR), lambda content: content.replace(b"}", b" ", 1)),
    ],
)
def test_a_damaged_file_is_named_whatever_its_decoder_raises(taking, tmp_path, name, write, damage):
    write(path := tmp_path / name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}: it is not a"):
        prepare(taking((4, 6, 3)), [path])


@pytest.mark.parametrize("shape", [(1, 1, 1, 100), (1, 100, 1, 1), (1, 100)])
def test_a_vector_takes_no_picture(taking, tmp_path, shape):
    Image.fromarray(COLOUR).save(tmp_path / "photo.png")
    with pytest.raises(InputError, match=r"takes a sound or a \.npy file"):
        prepare(taking(shape), [tmp_path / "photo.png"])


@pytest.mark.parametrize(
    ("kind", "details", "expected", "note"),
    [
        (FLOAT, {}, COLOUR / 127.5 - 1, "(pixel - 127.5) / 127.5"),
        (FLOAT, {"scale": 255}, COLOUR / 255, "(pixel - 0) / 255"),
        (FLOAT, {"mean": [1, 2, 3], "scale": 2}, (COLOUR - [1, 2, 3]) / 2, "(pixel - 1,2,3) / 2"),
        (Kind.of("int8"), {}, COLOUR - 128.0, "pixel - 128"),
        (Kind.quantized("int8", Quantization(0.5, -9)), {"scale": 2}, np.minimum(COLOUR - 9.0, 127), "then quantised"),
    ],
)
def test_scaling_of_pixels(taking, tmp_path, kind, details, expected, note):
    Image.fromarray(COLOUR).save(tmp_path / "photo.bmp")
    job = prepare(taking((1, 4, 6, 3), kind=kind), [tmp_path / "photo.bmp"], **details)
    np.testing.assert_allclose(job.given["t0"][0], expected, atol=1e-6)
    assert job.notes["t0"].endswith(note)


@pytest.mark.parametrize(
    ("shape", "signature", "expected"),
    [
        ((1, 3, 4, 6), None, np.stack([GREY] * 3)[None]),
        ((2, 4, 6, 1), None, np.stack([GREY] * 2)[..., None]),
        ((1, 4, 6), None, GREY[None]),
        ((1, 1, 1, 1), (1, -1, -1, 1), GREY[None, ..., None]),
        ((1, 1, 1, 1), (1, 1, -1, -1), GREY[None, None]),
        ((1, 3, 1, 1), (1, 3, -1, -1), np.stack([GREY] * 3)[None]),
        ((1, 4, 1, 1), (1, 4, -1, 1), GREY[None, ..., None]),
        ((3, 1, 1), (3, -1, -1), np.stack([GREY] * 3)),
    ],
)
def test_layouts_of_image(taking, tmp_path, shape, signature, expected):
    Image.fromarray(GREY).save(tmp_path / "photo.png")
    job = prepare(taking(shape, kind=Kind.of("uint8"), signature=signature), [tmp_path / "photo.png"])
    np.testing.assert_array_equal(job.given["t0"], expected, strict=True)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("channels", [WAVE, np.stack([WAVE + 0.25, WAVE - 0.25], axis=1)], ids=["mono", "stereo"])
def test_forms_of_sound(taking, tmp_path, subtype, channels):
    soundfile.write(tmp_path / "sound.WAV", channels, 16000, subtype)
    for length, expected in {6: WAVE[:6], 10: [*WAVE, 0, 0]}.items():
        assert prepare(taking((1, length)), [tmp_path / "sound.WAV"]).given["t0"].tolist() == [list(expected)]


@pytest.mark.parametrize(
    ("name", "rate", "error"), [("a.wav", 44100, 0.001), ("a.flac", 8000, 0.001), ("a.mp3", 48000, 0.05)]
)
def test_sound_is_resampled(taking, tmp_path, name, rate, error):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)

    too_high = tone(11000, rate) if rate > 22000 else 0  # it must not come back as an alias
    soundfile.write(tmp_path / name, tone(440, rate) + too_high, rate)
    job = prepare(taking((8000,)), [tmp_path / name])
    np.testing.assert_allclose(job.given["t0"][500:-500], tone(440, 16000)[500:-500], atol=error)
    assert "resampled to 16000 Hz (assumed; --sample-rate changes it)" in job.notes["t0"]
    assert "resampled to" not in prepare(taking((8000,)), [tmp_path / name], sample_rate=rate).notes["t0"]


def test_what_is_assumed_of_a_sound_is_said(taking, tmp_path):
    soundfile.write(tmp_path / "sound.wav", WAVE * 2**15, 16000, "FLOAT")
    with pytest.warns(UserWarning, match="its samples reach 16384, but are assumed to lie between -1 and 1"):
        job = prepare(taking((1, 8)), [tmp_path / "sound.wav"])
    assert "kept at 16000 Hz (assumed; --sample-rate changes it)" in job.notes["t0"]


@pytest.mark.parametrize("quantization", [Quantization(0.01, -128), Quantization(0.4, 0)])
def test_sound_for_an_input_of_features_is_a_warning(taking, tmp_path, quantization):
    soundfile.write(tmp_path / "sound.wav", WAVE, 16000)
    with pytest.warns(UserWarning, match="probably takes features"):
        prepare(taking((1, 8), kind=Kind.quantized("int8", quantization)), [tmp_path / "sound.wav"])


@pytest.mark.parametrize(
    ("name", "cause"), [("notes.txt", "not a readable sound"), ("absent.wav", "No such"), ("new.wav", "is empty")]
)
def test_a_file_that_is_no_sound_is_named(taking, tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("some words")
    (tmp_path / "new.wav").touch()
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        prepare(taking((1, 8000)), [tmp_path / name])


@pytest.mark.parametrize(
    "inputs", [["a.npy", "b=.npy"], ["t1=b=.npy", "a.npy"], ["named.npz"], ["listed.npz"], {"t1": -X, "t0": X}]
)
def test_inputs_go_by_name_or_by_position(taking, tmp_path, monkeypatch, inputs):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", X.astype(">f8"))
    np.save("b=.npy", np.asfortranarray(-X))
    np.savez("named.npz", t1=-X, t0=X)
    np.savez("listed.npz", X, -X)
    np.testing.assert_equal(prepare(taking((1, 2, 3), (2, 3)), inputs).inputs(), {"t0": X[None], "t1": -X})


def test_floats_are_quantised_and_integers_must_fit(taking):
    path = taking((2, 3), kind=Kind.quantized("uint8", Quantization(0.5, 3)))
    assert prepare(path, [X]).given["t0"].tolist() == [[3, 5, 7], [9, 11, 13]]
    with pytest.raises(InputError, match="its int64 values do not fit"):
        prepare(path, [-X.astype(np.int64)])


def test_random_inputs_follow_the_seed(taking):
    first, again, other = (prepare(taking((2, 3)), seed=seed).inputs()["t0"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "content",
    [
        "cat\n2 dogs\nnaïve, bird\n",
        "\ufeffcat\r\n2 dogs \r\nnaïve, bird",
        "cat\n\n2 dogs\n\nnaïve, bird\n\n",
        "0 cat\n1  2 dogs\n2\tnaïve, bird\n",
        "\ufeff0:cat\r\n1: 2 dogs\r\n2:naïve, bird\r\n",
        "1. cat\n2. 2 dogs\n3. naïve, bird\n",
        'cat\r2 dogs\r"naïve, bird"\r',
        '"0","cat",\n,,\n1.0;2\xa0dogs;\n2.00E+00,"naïve, bird",\n',
        "Animals\n\nindex,name\n0,cat\n1,2 dogs\n2,naïve, bird\n",
        'index,mid,display_name\n0,/m/a,cat\n1,/m/b,2 dogs\n2,/m/c,"naïve, bird"\n',
        'Class Name;ID;note;\ncat;1;x;\n"2\ndogs";2;;\nnai\u0308ve, bird;3;y;\n;;;\n',
        "2,naïve, bird\n0,cat\n1,2 dogs\n",
        "```csv\nindex,name\n0,cat\n1,2 dogs\n2,naïve, bird\n```\n",
    ],
)
def test_forms_of_label_file(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content.encode())
    assert LabelFile(tmp_path / "labels.txt").for_counts([3]) == {3: {0: "cat", 1: "2 dogs", 2: "naïve, bird"}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1 euro\n5 euros\n10 euros", {0: "1 euro", 1: "5 euros", 2: "10 euros"}),
        ("0\n1\n2", {0: "0", 1: "1", 2: "2"}),
    ],
)
def test_numbers_in_labels(tmp_path, content, expected):
    (tmp_path / "labels.txt").write_text(content)
    assert LabelFile(tmp_path / "labels.txt").for_counts([3])[3] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb", "2 labels, but the model has 3 classes; if its class 0"),
        (b"name\na\nb\nc", "4 labels, but the model has 3 classes; if its first line is a heading"),
        (b"index,name\n0,\n1,\n2,", "it has 0 labels"),
        ("a\nb\nc".encode("utf-16"), "not UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "it has NUL bytes"),
    ],
)
def test_labels_that_do_not_fit_are_not_guessed_at(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(InputError, match=re.escape(message)):
        LabelFile(tmp_path / "labels.txt").for_counts([3])


@pytest.mark.parametrize("gap", ["n/a", "N/A", "???"])
def test_a_gap_in_the_labels_counts_only_if_the_model_has_a_class_for_it(tmp_path, gap):
    (tmp_path / "labels.txt").write_text(f"cat\n{gap}\ndog")
    labels = LabelFile(tmp_path / "labels.txt")
    assert labels.for_count(2) == {0: "cat", 1: "dog"}
    assert labels.for_count(3) == labels.for_any_count() == {0: "cat", 1: gap, 2: "dog"}


def test_indices_that_leave_classes_out_are_a_warning(tmp_path):
    (tmp_path / "labels.txt").write_text("0 cat\n2 dog")
    with pytest.warns(UserWarning, match="it has 2 labels, but the model has 1001 classes"):
        assert LabelFile(tmp_path / "labels.txt").for_counts([1001]) == {1001: {0: "cat", 2: "dog"}}


def test_an_empty_cell_in_a_table_leaves_only_its_class_without_a_label(tmp_path):
    (tmp_path / "labels.csv").write_text("index,name\n0,cat\n1,\n2,bird")
    with pytest.warns(UserWarning, match="it has 2 labels, but the model has 3 classes"):
        assert LabelFile(tmp_path / "labels.csv").for_count(3) == {0: "cat", 2: "bird"}


def test_a_line_that_lacks_its_index_is_named(tmp_path):
    (tmp_path / "labels.txt").write_text("0,cat\ndog\n2,bird")
    with pytest.warns(UserWarning, match="line 2 has no index"):
        LabelFile(tmp_path / "labels.txt").for_counts([3])


def test_labels_are_not_put_on_a_detectors_outputs(tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\nc")
    with pytest.raises(InputError, match="no output has a score for each of its 3 labels"):
        LabelFile(tmp_path / "labels.txt").for_counts([4, 10])
