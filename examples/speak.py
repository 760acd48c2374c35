"""Speaks a text into a .wav file with a voice of Piper, which is an ONNX model with open shapes.

apt install espeak-ng
pip install 'multidelegate[onnx]' huggingface_hub
python examples/speak.py "The quick brown fox jumps over the lazy dog." speech.wav
"""

import json
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import click
import numpy as np
import soundfile

import delegate
import delegate.onnx

REPOSITORY, DEFAULT_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def phonemes_of(text, language):
    """Convert text to phonemes, one clause at a time: espeak-ng drops punctuation, which the voice needs for pauses."""
    if not shutil.which("espeak-ng"):
        raise click.ClickException("espeak-ng turns text into phonemes; install it, or give the text with --phonemes")
    clauses = []
    for words, mark in re.findall(r"(.+?)(?:([,.;:!?])+(?:\s+|$)|$)", " ".join(text.split())):
        command = ["espeak-ng", "-q", "--ipa", "-v", language, "--", words]
        spoken = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        clauses.append(" ".join(spoken.split()) + mark)
    return " ".join(clauses)


def numbers_of(phonemes, table):
    """The model's input ids: a start mark, the phonemes and an end mark, with a blank between each two."""
    known = [phoneme for phoneme in unicodedata.normalize("NFD", phonemes) if phoneme in table]
    if not known:
        raise click.ClickException("there is nothing in the text that this voice can say")
    return [number for symbol in "_".join(["^", *known, "$"]) for number in table[symbol]]


def fetched(voice):
    """The paths of a voice's model and settings, which are downloaded unless `voice` is a local file."""
    names = voice, f"{voice}.json"
    if Path(voice).exists():
        return names
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(REPOSITORY, name) for name in names]


@click.command(help=__doc__.splitlines()[0])
@click.argument("text")
@click.argument("output", type=click.Path(dir_okay=False))
@click.option("--voice", default=DEFAULT_VOICE, help=f"A .onnx file with its .onnx.json, or a path in {REPOSITORY}.")
@click.option("--phonemes", is_flag=True, help="The text is in the phonetic alphabet already.")
@click.option("--backend", default="CpuAcc")
def main(text, output, voice, phonemes, backend):
    model, settings_file = fetched(voice)
    settings = json.loads(Path(settings_file).read_text(encoding="utf-8"))
    numbers = numbers_of(
        text if phonemes else phonemes_of(text, settings["espeak"]["voice"]), settings["phoneme_id_map"]
    )
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {"input": [numbers], "input_lengths": [len(numbers)], "scales": scales}
    if settings["num_speakers"] > 1:
        inputs["sid"] = [0]

    network = delegate.load(delegate.onnx.load(model), backend)
    sound, rate = np.ravel(network.run(inputs)["output"]), settings["audio"]["sample_rate"]
    soundfile.write(output, sound, rate)
    click.echo(f"{output}: {sound.size / rate:.1f} s")


if __name__ == "__main__":
    main()
