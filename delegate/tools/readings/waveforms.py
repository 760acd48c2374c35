"""An output that is sound."""

from __future__ import annotations

import math

import numpy as np
import soundfile

from ...graph import Array
from ..files import File, blaming
from ..inputs.sound import PCM_SCALE, USUAL_SAMPLE_RATE
from .evidence import Evidence, Fit, Reading, Result

_SHORTEST = 2048  # embeddings look like sound, but are no longer than this


class Waveform(Reading):
    """The output of a model that produces sound."""

    kind = "sound"
    needs = "one axis of samples"
    suffixes = (".wav", ".flac")

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        if (result := _longest(evidence)) is None:
            return Fit.NONE
        if result.port.metadata.sample_rate:
            return Fit.CERTAIN
        if result.labels or (evidence.seen is not None and evidence.seen.shape[2] > 1) or evidence.photo:
            return Fit.IF_ASKED
        is_as_long = evidence.recording is not None and math.prod(evidence.recording.shape) == result.values.size
        has_open_length = any(result.values.shape[axis] > 1 for axis in result.port.open_axes)
        is_long = is_as_long or has_open_length or result.values.size > _SHORTEST
        wave = _samples(result)
        return Fit.LIKELY if is_long and -1.5 <= wave.min() < 0 and wave.max() <= 1.5 else Fit.POSSIBLE

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        result, heard = _longest(evidence), evidence.recording
        assert result
        self._samples = _samples(result)
        self._rate = result.port.metadata.sample_rate or evidence.sample_rate or (heard.rate if heard else 0)
        if not self._rate:
            self._rate = USUAL_SAMPLE_RATE
            self.assumptions.append(f"Its sample rate is assumed to be {self._rate} Hz; --sample-rate changes that.")
        if heard and math.prod(heard.shape) == result.values.size:  # drop the last window's padding
            self._samples = self._samples[: len(heard.samples)]

    def write(self, path: File) -> None:
        with blaming(path, "it cannot be written", soundfile.SoundFileError):
            soundfile.write(path, np.clip(np.nan_to_num(self._samples), -1, 1), self._rate)


def _longest(evidence: Evidence) -> Result | None:
    vectors = (result for result in evidence.results if np.squeeze(result.values).ndim == 1 and result.values.size)
    return max(vectors, key=lambda result: result.values.size, default=None)


def _samples(result: Result) -> Array:
    samples = np.concatenate([window.ravel() for window in result.windows]).astype(np.float32)
    return samples / np.float32(PCM_SCALE if result.values.dtype == np.int16 else 1)
