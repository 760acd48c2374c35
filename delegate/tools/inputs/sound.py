"""Recordings as a model's input."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ...errors import InputError
from ...graph import Array, Shape
from ..files import blaming
from ..models.model import Port

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff")
USUAL_SAMPLE_RATE = 16000
PCM_SCALE = 2**15
_COARSEST_STEP = 1 / 16  # the largest scale that a quantised waveform plausibly has
_LOUDEST = 4  # decoders and mixes overshoot 1, but floats beyond this were saved at the scale of integers


@dataclass(frozen=True)
class Recording:
    """Mono sound at the model's sample rate, which is fed to the model in windows."""

    samples: Array
    rate: int
    port: Port
    shape: Shape
    """The shape of one window."""

    def spans(self) -> list[tuple[float, float]]:
        """The start and the end of each window, in seconds."""
        count, length = len(self.samples), math.prod(self.shape)
        return [(start / self.rate, min(start + length, count) / self.rate) for start in range(0, count, length)]

    def windows(self) -> Iterator[Array]:
        """Yield the model's input for each window. The last is padded with silence."""
        length = math.prod(self.shape)
        for start in range(0, len(self.samples), length):
            wave = self.samples[start : start + length]
            wave = np.pad(wave, (0, length - len(wave)))
            if _is_pcm(self.port):
                wave = np.clip(np.rint(wave * PCM_SCALE), -PCM_SCALE, PCM_SCALE - 1)
            yield self.port.quantize(wave).reshape(self.shape)


def waveform_axis(port: Port) -> int | None:
    """The axis that holds the samples, or None if the input cannot be a waveform."""
    axes = [axis for axis, extent in enumerate(port.shape) if extent > 1] or port.open_axes[-1:]
    return axes[0] if len(axes) == 1 and (port.scale or port.dtype.kind == "f" or _is_pcm(port)) else None


def read_recording(path: Path, port: Port, sample_rate: int | None) -> tuple[Recording, str]:
    """The recording, and a note of how it was converted."""
    if (axis := waveform_axis(port)) is None:
        raise InputError(f"{path}: input {port} does not take a waveform; give it its features in a .npy file")
    if port.scale and (port.scale > _COARSEST_STEP or port.zero_point == np.iinfo(port.dtype).min):
        problem = f"input {port} cannot hold samples between -1 and 1, so it probably takes features in a .npy file"
        warnings.warn(problem, stacklevel=2)
    with blaming(path, "it cannot be read"), path.open("rb") as file:
        try:
            frames, stored_rate = soundfile.read(file.fileno(), dtype="float32", always_2d=True, closefd=False)
        except soundfile.LibsndfileError as error:
            problem = f"it is not a readable sound file, such as {', '.join(SOUND_SUFFIXES)} ({error.error_string})"
            raise InputError(f"{path}: {problem}; input {port} takes a sound or a .npy file") from None
    if frames.size and not (peak := max(-frames.min(), frames.max())) <= _LOUDEST:
        problem = f"its samples reach {peak:g}, but are assumed to lie between -1 and 1; scale them to that"
        warnings.warn(f"{path}: {problem}", stacklevel=2)
    rate, samples = sample_rate or port.metadata.sample_rate or USUAL_SAMPLE_RATE, frames.mean(axis=1)
    steps = [f"{len(frames)} samples at {stored_rate} Hz"]
    if frames.shape[1] > 1:
        steps.append(f"{frames.shape[1]} channels averaged")
    if rate != stored_rate:
        samples = soxr.resample(samples, stored_rate, rate)
    doubt = "" if sample_rate or port.metadata.sample_rate else " (assumed; --sample-rate changes it)"
    if rate != stored_rate or doubt:
        steps.append(f"{'kept at' if rate == stored_rate else 'resampled to'} {rate} Hz{doubt}")
    if not len(samples):
        raise InputError(f"{path}: it holds no sound")
    shape = list(port.shape)
    length = shape[axis] = len(samples) if math.prod(shape) == 1 else math.prod(shape)
    if length < len(samples):
        steps.append(f"in {math.ceil(len(samples) / length)} windows of {length}")
    elif length > len(samples):
        steps.append(f"padded with silence to {length}")
    steps.append("as 16-bit PCM" if _is_pcm(port) else "between -1 and 1" + (", then quantised" if port.scale else ""))
    return Recording(samples, rate, port, tuple(shape)), ", ".join(steps)


def _is_pcm(port: Port) -> bool:
    return bool(port.dtype == np.int16 and not port.scale)
