"""Interprets a model's outputs. Each kind of output, such as boxes or classes, has a module that recognises it."""

from __future__ import annotations

from ...errors import InputError
from ...text import nearest
from .boxes import Boxes
from .classes import Classes
from .evidence import Evidence, Fit, Reading
from .masks import Mask
from .pictures import Picture
from .points import Points
from .waveforms import Waveform

KINDS: dict[str, type[Reading]] = {
    reading.kind: reading for reading in (Boxes, Points, Mask, Picture, Waveform, Classes, Reading)
}
"""If two kinds fit equally well, the earlier wins."""


def read(evidence: Evidence, kind: str | None, suffix: str) -> Reading:
    """Read the outputs as `kind`, by default the best fit. In doubt, the output file's `suffix` decides."""
    fits = {name: reading.fit(evidence) for name, reading in KINDS.items()}
    if kind is not None:
        if kind not in KINDS:
            raise InputError(f"there is no kind of output {kind!r}; did you mean {nearest(kind, KINDS)!r}?")
        if fits[kind] == Fit.NONE:
            outputs = ", ".join(f"{list(result.values.shape)}" for result in evidence.results)
            raise InputError(f"the kind {kind} needs {KINDS[kind].needs}, but the outputs are {outputs}")
        return KINDS[kind](evidence)
    best = max(fits, key=fits.__getitem__)
    if fits[best] == Fit.CERTAIN:
        return KINDS[best](evidence)
    wanted = [name for name, fit in fits.items() if fit > Fit.IF_ASKED and suffix in KINDS[name].suffixes]
    best = max(wanted, key=fits.__getitem__, default=best if fits[best] == Fit.LIKELY else Reading.kind)
    reading = KINDS[best](evidence)
    others = [name for name, fit in fits.items() if fit > Fit.NONE and name != best]
    change = f"; --kind changes that to {', '.join(others)}" if others else ""
    reading.assumptions.insert(0, f"The kind of output is unclear, and is assumed to be {best}{change}.")
    return reading
