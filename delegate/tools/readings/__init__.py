"""What a model's outputs mean: each kind of model has a file here, which recognises it and reads it."""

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
"""Of two that fit equally well, the earlier is taken."""


def read(evidence: Evidence, kind: str | None, suffix: str) -> Reading:
    """Without a `kind`, the one that fits best. The `suffix` of a file that is wanted decides a doubtful case."""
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
    reading.assumptions.insert(0, f"The kind of output cannot be told, and is taken for {best}{change}.")
    return reading
