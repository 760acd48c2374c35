"""Attention as a single launch that never stores the matrix of scores."""

from __future__ import annotations

import math

from delegate.caching import cached_property
from delegate.lowering import Attention, Load, View

from ..codegen.expressions import define_store, define_value
from ..codegen.functions import suffix
from ..codegen.source import Launch, Source
from . import attention_schedules
from .attention_schedules import Problem, Schedule, Split, Tiled
from .kernel import Kernel, unroll


class AttentionKernel(Kernel[Attention, Schedule]):
    """Runs attention_tiled.cl for many queries, or attention_split.cl for few."""

    name = "attention"

    @property
    def is_specialised(self) -> bool:
        """Lengths and strides stay arguments, so that a model's prompts and caches of all lengths share a kernel."""
        return False

    def default(self) -> Schedule:
        return self.schedules()[0] if self.is_heavy else attention_schedules.simplest(self._shape, self.target)

    def schedules(self) -> list[Schedule]:
        return attention_schedules.candidates(self._shape, self.target)

    def write(self, source: Source, schedule: Schedule) -> Launch:
        attention, shape = self.primitive, self._shape
        depth_lanes, lanes = (schedule.depth_lanes, schedule.lanes) if isinstance(schedule, Split) else (1, 1)
        batch = {"batch": attention.output.rank - 2}
        define_value(source, "QUERY", Load(attention.queries), {**batch, "row": 1, "depth": 1}, depth_lanes)
        define_value(source, "KEY", Load(attention.keys), {**batch, "number": 1, "depth": 1}, depth_lanes)
        define_value(source, "VALUE", Load(attention.values), {**batch, "number": 1, "column": 1}, lanes)
        define_value(source, "SCORE", attention.guarded_score, {**batch, "row": 1, "number": 1})
        define_value(source, "START", Load(attention.start), {**batch, "row": 1})
        define_value(source, "STOP", Load(attention.stop), {**batch, "row": 1})
        define_store(source, attention.output, attention.value, {**batch, "row": 1, "column": 1}, lanes)
        define_value(source, "CAREFUL_KEY", attention.careful_key, {"depth": 1}, depth_lanes)
        define_value(source, "CAREFUL_VALUE", attention.careful_value, {"column": 1}, lanes)
        define_value(source, "CAREFUL_SCORE", attention.careful_score, {**batch, "row": 1, "number": 1})
        source.include("attention_careful")
        divisor = "total == 0.0f ? 1.0f : total" if attention.zero_hidden_rows else "total"
        source.extents(ROWS=shape.rows, LENGTH=attention.keys.shape[-2])
        (source.define if self.is_heavy else source.extents)(DEPTH=shape.depth, WIDTH=shape.width)
        source.define(
            **{"RECIPROCAL(total)": f"(1.0f / ({divisor}))"},
            FLOATS=f"float{suffix(schedule.lanes)}",
            LANES=schedule.lanes,
            DEPTHS=f"float{suffix(depth_lanes)}",
            DEPTH_LANES=depth_lanes,
            COLUMNS=f"float{suffix(lanes)}",
            ZERO_NAN_ROWS=attention.zero_nan_rows,
            GROUP_COLUMNS=schedule.group_columns,
            VALUES_TRANSPOSED=_is_transposed(attention.values),
        )
        if isinstance(schedule, Split):
            template = self._define_split(source, schedule)
        else:
            template = self._define_tiled(source, schedule)
        return source.launch(template, schedule.groups(shape) * schedule.group_size, schedule.group_size)

    def _define_split(self, source: Source, split: Split) -> str:
        source.define(
            COLUMN_STEP=split.group_columns * split.lanes,
            SHARERS=split.sharers,
            ITEM_VECTORS=split.item_vectors,
            UNROLL_KEYS=f'_Pragma("unroll {min(4, split.group_columns) if self.is_heavy else 1}")',
        )
        return "attention_split"

    def _define_tiled(self, source: Source, tile: Tiled) -> str:
        source.define(
            GROUP_ROWS=tile.group_rows,
            ITEM_KEYS=tile.item_keys,
            ITEM_VECTORS=tile.item_columns(self._shape),
            COLUMN_STEP=1,
            STAGE_WIDTH=tile.stage_width(self._shape),
            KEYS_TRANSPOSED=self._shape.keys_transposed,
            # A GPU cannot index its registers, so it must unroll. A CPU can spill, which compiles the score only once.
            UNROLL=unroll(not self.target.is_cpu),
        )
        return "attention_tiled"

    @cached_property
    def _shape(self) -> Problem:
        attention = self.primitive
        *batch, rows, width = attention.output.shape
        return Problem(math.prod(batch), rows, attention.keys.shape[-1], width, _is_transposed(attention.keys))


def _is_transposed(view: View) -> bool:
    return min(view.shape[-2:]) > 1 and abs(view.strides[-2]) < abs(view.strides[-1])
