"""`delegate run` tells what kind of model it has, and gives a result that a person can read."""

import csv
import io
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from helpers import FLOAT, add
from PIL import Image

from delegate.testing import Kind, Model
from delegate.tools.readings.drawing import colour

REF = ("--backend", "cpuref")
PHOTO = np.zeros((100, 200, 3), np.uint8)
PHOTO[:, :50], PHOTO[:, 50:] = (255, 0, 0), (0, 40, 255)  # a quarter is red, and the rest blue


@pytest.fixture
def run(command, saved):
    """Runs a model on the photo."""
    Image.fromarray(PHOTO).save("photo.png")
    return lambda model, *arguments: command(
        "run", model if isinstance(model, Path) else saved(model), "-i", "photo.png", *arguments, *REF
    )


def reshape(model, x, shape):
    return model.op("RESHAPE", [x, model.constant(shape)], x.kind)


def answering(*answers, size=32):
    """A model that takes a picture, and always gives these outputs."""
    model = Model()
    model.input((1, size, size, 3), FLOAT)
    for answer in answers:
        reshape(model, model.constant(answer, FLOAT), np.shape(answer))
    return model


def detector(order=(0, 1, 2, 3)):
    """With TFLite's own op: class 1 in the top right quarter at 0.9, and class 0 at the left at 0.4."""
    model = answering([[[0] * 4] * 3], [[[0, 0.4, 0.1], [0, 0.2, 0.9], [0, 0, 0]]])
    anchors = model.constant([[0.5, 0.125, 1, 0.25], [0.25, 0.75, 0.5, 0.5], [0.5, 0.5, 0.1, 0.1]], FLOAT)
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    options |= {"nms_score_threshold": 0.01, **{f"{axis}_scale": 1.0 for axis in "yxhw"}}
    inputs = [*model.results(), anchors]
    results = model.node("TFLite_Detection_PostProcess", inputs, [FLOAT] * 4, bytes(flexbuffers.Dumps(options)))
    model.outputs = [results[position] for position in order]
    return model


def found(result):
    keys = ("index", "label", "score", "left", "top", "right", "bottom")
    return [
        tuple(round(box[key], 2) if key in keys[2:] else box[key] for key in keys) for box in result.json()["boxes"]
    ]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)], ids=["TensorFlow 1", "TensorFlow 2"])
@pytest.mark.parametrize("labels", ["cat\ndog", "???\ncat\ndog", "1 cat\n2 dog"])
def test_a_detector_gives_boxes(run, order, labels):
    Path("labels.txt").write_text(labels)
    result = run(detector(order), "--labels", "labels.txt", "--json")
    assert found(result) == [(1, "dog", 0.9, 100, 0, 200, 50), (0, "cat", 0.4, 0, 0, 50, 100)]
    assert result.err == ""


def test_boxes_are_printed_and_drawn(run):
    Path("labels.txt").write_text("a\nb\nc\nd")
    result = run(detector(), "--threshold", 0.5, "-l", "labels.txt", "-o", "out.png")
    assert result.out.splitlines()[-2].split() == ["1", "b", "0.9000", "100", "0", "200", "50"]
    assert "the labels are for 4 classes, but the model has 2" in result.err
    drawn = np.asarray(Image.open("out.png"))
    assert tuple(drawn[50, 150]) == tuple(drawn[40, 100]) == colour(1)
    np.testing.assert_array_equal(drawn[52:], PHOTO[52:])
    assert "a score of 0.95 or more, and the best has 0.9;" in run(detector(), "--threshold", 0.95).out


def yolo(form):
    """Class 1 in the top right quarter at 0.8, and where the model leaves that to us, the same box at 0.6."""
    if form == "YOLOv10":
        return [[[16, 0, 32, 16, 0.8, 1], [0, 0, 8, 8, 0.1, 0]]]
    rows = np.zeros((63 if form == "YOLOv5" else 21, 7))
    rows[:2] = [0.75, 0.25, 0.5, 0.5, 1, 0, 0.8], [0.75, 0.25, 0.5, 0.45, 1, 0, 0.6]
    if form == "YOLOX":  # the first two cells, of stride 8
        rows[:3, :4] = [3, 1, *np.log([2, 2])], [2, 1, *np.log([2, 1.9])], [0, 0, -1, -1]
    return (np.delete(rows, 4, axis=1).T if form == "YOLOv8" else rows)[None]


@pytest.mark.parametrize("form", ["YOLOv5", "YOLOv8", "YOLOv10", "YOLOX"])
def test_the_output_of_yolo_is_decoded(run, form):
    result = run(answering(yolo(form)), "--json")
    assert found(result) == [(1, None, 0.8, 100, 0, 200, 50)]
    assert result.json()["assumptions"] == [f"The output is read as that of {form}."]


@pytest.mark.parametrize(
    ("form", "flags", "red"),
    [("YOLOX", [], [0, 0, 255]), ("YOLOv5", [], [1, 0, 0]), ("YOLOX", ["--scale", 5], [51, 0, 0])],
)
def test_a_known_family_gets_the_pixels_that_it_expects(run, form, flags, red):
    """The model adds its first pixel to the start of its last row."""
    model = answering(yolo(form))
    (answer,) = model.results()
    pixel = model.op("SLICE", [model.inputs[0], model.constant([0] * 4), model.constant([1, 1, 1, 3])], FLOAT)
    padding = model.constant([[0, 0], [yolo(form).shape[1] - 1, 0], [0, 4]])
    add(model, answer, model.op("PAD", [reshape(model, pixel, (1, 1, 3)), padding], FLOAT))
    Image.fromarray(PHOTO).save("other.png")
    assert run(model, "other.png", *flags, "-o", "{}.npy").status == 0
    assert [np.load(f"{name}.npy")[0, -1, :3].tolist() for name in ("photo", "other")] == [red, red]


@pytest.mark.parametrize(("anchors", "last_stride"), [(56, 16), (14, 32), (64, 4)])
def test_the_anchors_of_mediapipe_are_decoded(run, anchors, last_stride):
    """The last anchor is in the middle of the bottom right cell."""
    offsets, logits = np.zeros((1, anchors, 16)), np.full((1, anchors, 1), -200.0)
    offsets[0, -1, :4], logits[0, -1] = (last_stride / 2 - 8, last_stride / 2 - 24, 16, 16), 0
    assert found(run(answering(offsets, logits), "--json")) == [(0, None, 0.5, 100, 0, 200, 50)]


def test_a_table_is_taken_for_no_picture(run):
    assert ".png does not fit the kind tensors" in run(answering(np.ones((1, 50, 16))), "-o", "out.png").err


def test_one_probability_is_two_classes(run):
    Path("labels.txt").write_text("cat\ndog")
    top = run(answering([[0.25]]), "-l", "labels.txt", "--json").json()["outputs"][0]["top"]
    assert [(each["label"], each["score"]) for each in top] == [("cat", 0.75), ("dog", 0.25)]
    assert run(answering([[2.5]]), "--json").json()["kind"] == "tensors"


def test_an_input_that_got_no_file_is_named(run):
    model = answering([[0.25, 0.75]])
    model.input((1, 100), FLOAT)
    assert run(model).out.endswith("had random values; see --input NAME=FILE.\n")


def segmenter(form):
    """Its classes are the photo's strongest channels, among five."""
    model = Model()
    scores = model.op("PAD", [model.input((1, 8, 8, 3), FLOAT), model.constant([[0, 0]] * 3 + [[0, 2]])], FLOAT)
    if form == "channels first":
        model.op("TRANSPOSE", [scores, model.constant([0, 3, 1, 2])], FLOAT)
    elif form == "classes":
        model.op(
            "ARG_MAX", [scores, model.constant(3)], Kind.of("int32"), schema.ArgMaxOptionsT(schema.TensorType.INT32)
        )
    return model


@pytest.mark.parametrize("form", ["scores", "channels first", "classes"])
def test_a_segmenter_gives_shares_and_a_mask(run, form):
    Path("labels.txt").write_text("red\ngreen\nblue\nfourth\nfifth")
    result = run(segmenter(form), "-l", "labels.txt", "-o", "mask.png", "--json").json()
    assert [(each["label"], each["share"]) for each in result["segments"]] == [("blue", 0.75), ("red", 0.25)]
    assert (result["assumptions"], result["outputs"][0]["top"]) == ([], [])
    np.testing.assert_array_equal(Image.open("mask.png"), PHOTO.argmax(axis=2))
    assert (
        "#" + bytes(Image.open("mask.png").convert("RGB").getpixel((199, 0))).hex() == result["segments"][0]["colour"]
    )


def test_a_class_that_a_picture_cannot_hold_is_an_error(run):
    scores = np.zeros((1, 8, 8, 300))
    scores[..., 260] = 1
    assert "classes up to 255, and this mask has 260" in run(answering(scores), "--kind", "mask", "-o", "mask.png").err


def test_labels_that_stop_short_of_a_masks_classes_are_a_warning(run):
    Path("labels.txt").write_text("red\ngreen")
    assert "are for 2 classes, but the model has at least 3" in run(segmenter("classes"), "-l", "labels.txt").err


def test_a_guess_is_said_and_can_be_changed(run):
    foreground = np.linspace(0, 1, 32 * 32).reshape(1, 32, 32, 1)
    *_, first, second, guess = run(answering(foreground)).out.splitlines()
    assert [first.split()[1:3], second.split()[1:3]] == [["background", "50.0%"], ["foreground", "50.0%"]]
    assert guess.startswith("The kind of output is unclear, and is assumed to be mask; --kind")
    run(answering(foreground), "--kind", "image", "-o", "grey.png")
    np.testing.assert_array_equal(Image.open("grey.png"), np.rint(foreground[0, ..., 0] * 255))


@pytest.mark.parametrize(
    "scaling", [(), ("--scale", 255), ("--scale", 1), ("--scale", 32, "--output-range", "0,7.96875")]
)
def test_an_image_comes_back_as_an_image(run, scaling):
    model = Model()
    model.op("TRANSPOSE", [model.input((1, 100, 200, 3), FLOAT), model.constant([0, 3, 1, 2])], FLOAT)
    result = run(model, "-o", "out.bmp", *scaling)
    np.testing.assert_array_equal(Image.open("out.bmp"), PHOTO)
    assert ("--output-range changes that" in result.out) == ("--output-range" not in scaling)
    assert "out.wav: .wav does not fit the kind image" in run(model, "-o", "out.wav").err
    assert not Path("out.wav").exists()


def poses(form):
    """The nose is a quarter down and half across, and no other point is sure."""
    points, heat, offsets = np.zeros((17, 3)), np.full((1, 5, 5, 17), -9.0), np.zeros((1, 5, 5, 34))
    points[0], heat[0, 1, 1, 0], offsets[0, 1, 1, 17] = (0.25, 0.5, 0.5), 0, 8
    people = [[[*points.ravel(), 0, 0, 1, 1, score] for score in (0.9, 0.1)]]
    return {"one": [points[None, None]], "several": [people], "heatmaps": [heat, offsets]}[form]


@pytest.mark.parametrize("form", ["one", "several", "heatmaps"])
def test_a_pose_model_gives_points(run, form):
    nose, *others = run(answering(*poses(form)), "--json", "-o", "out.png").json()["points"]
    assert nose == {"pose": 0, "index": 0, "label": "nose", "score": 0.5, "x": 100, "y": 25}
    assert len(others) == 16
    changed = np.argwhere((np.asarray(Image.open("out.png")) != PHOTO).any(axis=2))
    assert changed.mean(axis=0).tolist() == [25, 100]


@pytest.mark.parametrize("frames", [4, 400])
def test_a_vocoder_writes_sound(command, saved, frames):
    model, wave = Model(), np.sin(np.arange(8 * frames, dtype=np.float32)) / 2
    reshape(model, model.input((1, 8, frames), FLOAT), [1, 1, -1])
    np.save("features.npy", wave.reshape(8, frames))
    result = command("run", saved(model), "-i", "features.npy", "-o", "out.wav", "--sample-rate", 22050, *REF)
    samples, rate = soundfile.read("out.wav")
    np.testing.assert_allclose(samples, wave, atol=2**-15)
    assert (result.status, rate) == (0, 22050)


def listener():
    """Class 0 scores the highest sample of a second, and class 1 is always 0.25."""
    model = Model()
    peak = model.op(
        "REDUCE_MAX", [model.input((16000,), FLOAT), model.constant([0])], FLOAT, schema.ReducerOptionsT(True)
    )
    model.op("CONCATENATION", [peak, model.constant([0.25], FLOAT)], FLOAT, schema.ConcatenationOptionsT())
    return model


@pytest.fixture
def recording(tmp_path):
    """2.5 seconds at 44.1 kHz, with a tone in the middle of the second one."""
    seconds = np.arange(110250) / 44100
    wave = np.sin(2 * np.pi * 100 * seconds) * (abs(seconds - 1.5) < 0.25) * 0.9
    soundfile.write(tmp_path / "long.wav", np.stack([wave, wave], axis=1), 44100)
    return tmp_path / "long.wav"


def test_a_long_recording_is_heard_window_by_window(command, saved, recording):
    Path("labels.txt").write_text("tone\nquiet")
    arguments = ("run", saved(listener()), "-i", recording, "-l", "labels.txt", *REF)
    result = command(*arguments, "--json", "-o", "scores.npy").json()
    windows = [(each["start"], each["end"], each["top"][0]["label"]) for each in result["windows"]]
    assert windows == [(0, 1, "quiet"), (1, 2, "tone"), (2, 2.5, "quiet")]
    assert result["outputs"][0]["top"][0]["score"] == pytest.approx(0.9 / 2.5, abs=0.01)
    assert np.load("scores.npy").shape == (3, 2)
    assert "0:01.00  0:02.00  tone 0.90; quiet 0.25" in command(*arguments, "-o", "times.csv").out
    rows = csv.DictReader(Path("times.csv").read_text("utf-8-sig").splitlines())
    assert [(float(row["start"]), float(row["end"]), row["label"]) for row in rows] == windows


def test_it_is_said_that_a_longer_recording_was_cut(command, saved, recording):
    soundfile.write("short.wav", np.zeros(16000), 16000)
    model = listener()
    model.input((16000,), FLOAT)
    assert "ended with the shortest" in command("run", saved(model), "-i", recording, "-i", "short.wav", *REF).out


def test_other_outputs_get_the_times_too(command, saved, recording):
    command("run", saved(listener()), "-i", recording, "--kind", "tensors", "-o", "times.csv", *REF)
    rows = csv.DictReader(Path("times.csv").read_text("utf-8-sig").splitlines())
    assert [(row["end"], round(float(row["maximum"]))) for row in rows] == [("1", 0), ("2", 1), ("2.5", 0)]


def test_a_filter_gives_the_whole_recording_back(command, saved, recording):
    model = Model()
    model.op("NEG", [model.input((1, 1000), FLOAT)], FLOAT)
    command("run", saved(model), "-i", recording, "-o", "out.flac", "--sample-rate", 44100, *REF)
    np.testing.assert_allclose(soundfile.read("out.flac")[0], -soundfile.read(recording)[0][:, 0], atol=2**-15)


def pack(builder, value):
    """A dict is a table by field number; an int in it is a byte, and a NumPy integer a word."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {slot: pack(builder, item) for slot, item in value.items() if not isinstance(item, int | np.uint32)}
    builder.StartObject(8)
    for slot, item in value.items():
        scalar = builder.PrependUint8Slot if isinstance(item, int) else builder.PrependUint32Slot
        (builder.PrependUOffsetTRelativeSlot if slot in offsets else scalar)(slot, offsets.get(slot, item), 0)
    return builder.EndObject()


def with_metadata(model, inputs, outputs, labels="", length=None):
    inner, outer = flatbuffers.Builder(), flatbuffers.Builder()
    inner.Finish(pack(inner, {3: [{2: inputs, 3: outputs}]}), b"M001")
    whole = schema.ModelT.InitFromPackedBuf(model.serialize())
    whole.metadata = [schema.MetadataT("TFLITE_METADATA", len(whole.buffers))]
    whole.buffers.append(schema.BufferT(np.frombuffer(inner.Output(), np.uint8)[:length]))
    outer.Finish(whole.Pack(outer), b"TFL3")
    content = io.BytesIO(outer.Output())
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("labels.txt", labels)
    Path("described.tflite").write_bytes(content.getvalue())
    return Path("described.tflite")


LABELLED = {6: [{0: "labels.txt", 2: 2}]}
NORMALISED = {4: [{0: 1, 1: {0: np.float32([0, 0, 55]), 1: np.float32([200])}}]}


def test_metadata_gives_labels_and_normalisation_unless_flags_do(run):
    model = with_metadata(segmenter("scores"), [NORMALISED], [LABELLED], "r\ng\nb\nx\ny\n")
    result = run(model, "--json").json()
    assert result["inputs"]["t0"].endswith("(pixel - 0,0,55) / 200 by the model's metadata")
    assert (result["segments"][0]["label"], result["outputs"][0]["minimum"]) == ("b", pytest.approx(-55 / 200))
    Path("own.txt").write_text("A\nB\nC\nD\nE")
    result = run(model, "--json", "--scale", 1, "-l", "own.txt").json()
    assert (result["segments"][0]["label"], result["outputs"][0]["maximum"]) == ("C", 255)


def test_metadata_gives_the_order_of_a_box(run):
    corner_and_size = {3: {0: 3, 1: {0: np.uint32([0, 1, 2, 3]), 1: 2}}}
    model = answering([[[16, 0, 16, 16]]], [[1]], [[1]])
    described = with_metadata(model, [], [corner_and_size, {0: "score"}, LABELLED], "cat\ndog")
    assert found(run(described, "--json")) == [(1, "dog", 1, 100, 0, 200, 50)]


def test_metadata_gives_the_sample_rate(command, recording):
    model = with_metadata(listener(), [{3: {0: 4, 1: {0: np.uint32(8000)}}}], [])
    result = command("run", model, "-i", recording, "--json", *REF).json()
    assert [each["end"] for each in result["windows"]] == [2, 2.5]


@pytest.mark.parametrize(("length", "warning"), [(30, "its metadata is damaged"), (None, "it has 2 labels, but")])
def test_faulty_metadata_stops_no_run(run, length, warning):
    result = run(with_metadata(segmenter("scores"), [NORMALISED], [LABELLED], "a\nb", length), "--json")
    assert result.json()["segments"][0]["share"] == 0.75
    assert warning in result.err
