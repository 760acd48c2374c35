"""The `prepare` and `invoke` that the host calls. They do without Python wherever they can."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int64, c_void_p
from typing import TYPE_CHECKING

import numpy as np

from ..backend import NativeEntry, aligned_bytes
from ..errors import ExecutionError
from . import abi
from .compiled import Argument, Delivery
from .host import ABSENT

if TYPE_CHECKING:
    from ..graph import Array, Shape

_INVOKE = """
%State = type {{ ptr, ptr, i64, ptr, ptr, i64, ptr, i64, ptr }}
%Slot = type {{ i64, i64, ptr, ptr, i64 }}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i32 @invoke(ptr %context, ptr %node) #0 {{
start:
  %state_at = getelementptr i8, ptr %node, i64 {user_data}
  %state_address = load ptr, ptr %state_at
  %state = load %State, ptr %state_address
  %function = extractvalue %State %state, 0
  %count = extractvalue %State %state, 2
  %slots = extractvalue %State %state, 3
  %pointers = extractvalue %State %state, 4
  %inputs = extractvalue %State %state, 7
  %tensors_at = getelementptr i8, ptr %context, i64 {tensors}
  %tensors = load ptr, ptr %tensors_at
  %disabled = icmp eq ptr %function, null
  br i1 %disabled, label %python, label %check
check:  ; each slot, from the last to the first, so that an input finds the outputs' addresses
  %left = phi i64 [%count, %start], [%i, %record]
  %i = sub i64 %left, 1
  %slot_at = getelementptr %Slot, ptr %slots, i64 %i
  %slot = load %Slot, ptr %slot_at
  %index = extractvalue %Slot %slot, 0
  %expected = extractvalue %Slot %slot, 1
  %staging = extractvalue %Slot %slot, 2
  %partner = extractvalue %Slot %slot, 4
  %is_ours = icmp slt i64 %index, 0
  br i1 %is_ours, label %record, label %look
look:
  %tensor = getelementptr [{tensor_size} x i8], ptr %tensors, i64 %index
  %data_at = getelementptr i8, ptr %tensor, i64 {data}
  %data = load ptr, ptr %data_at
  %bytes_at = getelementptr i8, ptr %tensor, i64 {bytes}
  %bytes = load i64, ptr %bytes_at
  %fits = icmp eq i64 %bytes, %expected
  br i1 %fits, label %classify, label %python
classify:
  %is_input = icmp ult i64 %i, %inputs
  %has_bytes = icmp ne i64 %bytes, 0
  %is_at_risk = and i1 %is_input, %has_bytes
  br i1 %is_at_risk, label %compare, label %record
compare:
  %output = phi i64 [%inputs, %classify], [%next_output, %harmless]
  %written_at = getelementptr ptr, ptr %pointers, i64 %output
  %written = load ptr, ptr %written_at
  %is_same = icmp eq ptr %written, %data
  %is_stranger = icmp ne i64 %output, %partner
  %clashes = and i1 %is_same, %is_stranger
  br i1 %clashes, label %clash, label %harmless
harmless:
  %next_output = add i64 %output, 1
  %more_outputs = icmp ult i64 %next_output, %count
  br i1 %more_outputs, label %compare, label %record
clash:
  %has_staging = icmp ne ptr %staging, null
  br i1 %has_staging, label %stage, label %python
stage:
  call void @llvm.memcpy.p0.p0.i64(ptr %staging, ptr %data, i64 %bytes, i1 false)
  br label %record
record:
  %pointer = phi ptr [%data, %classify], [%data, %harmless], [%staging, %stage], [%staging, %check]
  %pointer_at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %pointer, ptr %pointer_at
  %more = icmp ne i64 %i, 0
  br i1 %more, label %check, label %constants
constants:  ; they are the last slots
  %after = phi i64 [%count, %record], [%k, %fill]
  %k = sub i64 %after, 1
  %its_slot_at = getelementptr %Slot, ptr %slots, i64 %k
  %its_slot = load %Slot, ptr %its_slot_at
  %constant = extractvalue %Slot %its_slot, 3
  %is_computed = icmp eq ptr %constant, null
  br i1 %is_computed, label %run, label %fill
fill:
  %its_bytes = extractvalue %Slot %its_slot, 1
  %its_data_at = getelementptr ptr, ptr %pointers, i64 %k
  %its_data = load ptr, ptr %its_data_at
  call void @llvm.memcpy.p0.p0.i64(ptr %its_data, ptr %constant, i64 %its_bytes, i1 false)
  br label %constants
run:
  %argument = extractvalue %State %state, 1
  %status = call i32 %function(ptr %argument, ptr %pointers)
  %good = icmp eq i32 %status, 0
  br i1 %good, label %done, label %failed
done:
  %deliveries = extractvalue %State %state, 8
  %delivered = call i32 @deliver(ptr %context, ptr %deliveries)
  ret i32 %delivered
failed:
  %status_at = getelementptr %State, ptr %state_address, i32 0, i32 5
  %wide = sext i32 %status to i64
  store i64 %wide, ptr %status_at
  br label %python
python:
  %word = call i64 @python_invoke(ptr %context, ptr %node)
  %result = trunc i64 %word to i32
  ret i32 %result
}}
"""
# Outputs that are sized in the run are computed in memory of ours. This is `HostSubgraph.resize` and a copy for each.
_DELIVER = """
%Delivery = type {{ i64, ptr, i64, ptr, ptr }}
declare ptr @malloc(i64)
declare void @free(ptr)

define internal i32 @deliver(ptr %context, ptr %first) #0 {{
start:
  br label %next
next:
  %delivery_at = phi ptr [%first, %start], [%following, %copy], [%following, %release]
  %delivery = load %Delivery, ptr %delivery_at
  %following = getelementptr %Delivery, ptr %delivery_at, i64 1
  %index = extractvalue %Delivery %delivery, 0
  %source = extractvalue %Delivery %delivery, 1
  %shape_bytes = extractvalue %Delivery %delivery, 2
  %shape = extractvalue %Delivery %delivery, 3
  %length_at = extractvalue %Delivery %delivery, 4
  %ended = icmp eq ptr %shape, null
  br i1 %ended, label %done, label %allocate
allocate:
  %dims = call ptr @malloc(i64 %shape_bytes)
  %no_dims = icmp eq ptr %dims, null
  br i1 %no_dims, label %failed, label %describe
describe:
  call void @llvm.memcpy.p0.p0.i64(ptr %dims, ptr %shape, i64 %shape_bytes, i1 false)
  %is_whole = icmp eq ptr %length_at, null
  br i1 %is_whole, label %resize, label %trim
trim:
  %rows_at = getelementptr i32, ptr %dims, i64 1
  %bound = load i32, ptr %rows_at
  %length = load i32, ptr %length_at
  %fits = icmp ult i32 %length, %bound
  %rows = select i1 %fits, i32 %length, i32 %bound
  store i32 %rows, ptr %rows_at
  br label %resize
resize:
  %tensors_at = getelementptr i8, ptr %context, i64 {tensors}
  %tensors = load ptr, ptr %tensors_at
  %tensor = getelementptr [{tensor_size} x i8], ptr %tensors, i64 %index
  %function_at = getelementptr i8, ptr %context, i64 {resize_tensor}
  %function = load ptr, ptr %function_at
  %status = call i32 %function(ptr %context, ptr %tensor, ptr %dims)
  %data_at = getelementptr i8, ptr %tensor, i64 {data}
  %data = load ptr, ptr %data_at
  %bytes_at = getelementptr i8, ptr %tensor, i64 {bytes}
  %bytes = load i64, ptr %bytes_at
  %good = icmp eq i32 %status, 0
  br i1 %good, label %resized, label %failed
resized:
  %is_empty = icmp eq i64 %bytes, 0
  br i1 %is_empty, label %empty, label %filled
filled:
  %no_data = icmp eq ptr %data, null
  br i1 %no_data, label %failed, label %copy
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %source, i64 %bytes, i1 false)
  br label %next
empty:
  %allocation_at = getelementptr i8, ptr %tensor, i64 {allocation_type}
  %allocation = load i32, ptr %allocation_at
  %is_dynamic = icmp eq i32 %allocation, {dynamic}
  %owned = select i1 %is_dynamic, ptr %data, ptr null
  br label %release
release:
  call void @free(ptr %owned)
  store ptr null, ptr %data_at
  br label %next
done:
  ret i32 0
failed:
  ret i32 1
}}
"""
# A loop prepares its body again in each run, mostly with the shapes that it had.
_PREPARE = """
%Shape = type {{ i64, i64, i64, ptr }}
declare i32 @memcmp(ptr, ptr, i64)

define i32 @prepare(ptr %context, ptr %node) #0 {{
start:
  %state_at = getelementptr i8, ptr %node, i64 {user_data}
  %state_address = load ptr, ptr %state_at
  %state = load %State, ptr %state_address
  %function = extractvalue %State %state, 0
  %shapes = extractvalue %State %state, 6
  %tensors_at = getelementptr i8, ptr %context, i64 {tensors}
  %tensors = load ptr, ptr %tensors_at
  %disabled = icmp eq ptr %function, null
  br i1 %disabled, label %python, label %next
next:
  %shape_at = phi ptr [%shapes, %start], [%following, %extents]
  %shape = load %Shape, ptr %shape_at
  %index = extractvalue %Shape %shape, 0
  %unwanted = extractvalue %Shape %shape, 1
  %bytes = extractvalue %Shape %shape, 2
  %expected = extractvalue %Shape %shape, 3
  %ended = icmp eq ptr %expected, null
  br i1 %ended, label %unchanged, label %kind
kind:
  %tensor = getelementptr [{tensor_size} x i8], ptr %tensors, i64 %index
  %allocation_at = getelementptr i8, ptr %tensor, i64 {allocation_type}
  %allocation = load i32, ptr %allocation_at
  %wide = sext i32 %allocation to i64
  %dims_at = getelementptr i8, ptr %tensor, i64 {dims}
  %dims = load ptr, ptr %dims_at
  %is_unwanted = icmp eq i64 %wide, %unwanted
  %shapeless = icmp eq ptr %dims, null
  %unfit = or i1 %is_unwanted, %shapeless
  br i1 %unfit, label %python, label %rank
rank:
  %present_rank = load i32, ptr %dims
  %expected_rank = load i32, ptr %expected
  %same_rank = icmp eq i32 %present_rank, %expected_rank
  br i1 %same_rank, label %extents, label %python
extents:
  %difference = call i32 @memcmp(ptr %dims, ptr %expected, i64 %bytes)
  %same = icmp eq i32 %difference, 0
  %following = getelementptr %Shape, ptr %shape_at, i64 1
  br i1 %same, label %next, label %python
unchanged:
  ret i32 0
python:
  %word = call i64 @python_prepare(ptr %context, ptr %node)
  %result = trunc i64 %word to i32
  ret i32 %result
}}
"""


class _State(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("context", c_void_p),
        ("count", c_int64),
        ("slots", c_void_p),
        ("pointers", c_void_p),
        ("status", c_int64),
        ("shapes", c_void_p),
        ("inputs", c_int64),
        ("deliveries", c_void_p),
    )


class NativeState:
    """What the native `prepare` and `invoke` read for one partition. Its address is the node's `user_data`."""

    def __init__(self) -> None:
        self._state = _State()
        self._alive: object = None
        self._explain: Callable[[int], str] = str
        self.address = ctypes.addressof(self._state)

    @property
    def enabled(self) -> bool:
        return bool(self._state.function)

    def disable(self) -> None:
        self._state.function = None

    def enable(
        self,
        entry: NativeEntry,
        arguments: Sequence[Argument],
        constants: Sequence[tuple[int, Array]],
        input_shapes: Mapping[int, Shape],
        output_shapes: Mapping[int, Shape],
        deliveries: Sequence[Delivery] = (),
    ) -> None:
        """`constants` has the outputs that the workload does not write. The shapes are by the tensors' indices."""
        written = {x.tensor for x in arguments if x.is_output} | {index for index, _ in constants}
        is_staged = [x.tensor == ABSENT if x.is_output else x.tensor in written for x in arguments]
        staging = {i: aligned_bytes(x.nbytes) for i, x in enumerate(arguments) if is_staged[i]}
        places = [staging[i].ctypes.data if i in staging else 0 for i in range(len(arguments))]
        rows = [(x.tensor, x.nbytes, place, 0, x.partner) for x, place in zip(arguments, places, strict=True)]
        contents = [np.ascontiguousarray(data) for _, data in constants]
        rows += [(index, x.nbytes, 0, x.ctypes.data, -1) for (index, _), x in zip(constants, contents, strict=True)]
        slots, pointers = np.array(rows, np.int64), np.zeros(len(rows), np.int64)
        # A dynamic output has to be resized even to the shape that it has, since it may lack memory.
        sides = (input_shapes, -1), (output_shapes, abi.DYNAMIC)
        arrays = [(index, unwanted, abi.int_array(x)) for side, unwanted in sides for index, x in side.items()]
        shapes = np.array([*((*row, ctypes.sizeof(x), ctypes.addressof(x)) for *row, x in arrays), (0,) * 4], np.int64)
        bounds = [abi.int_array(x.shape) for x in deliveries]
        lengths = [0 if x.length is None else places[x.length] for x in deliveries]
        parcels = [
            (x.tensor, places[x.argument], ctypes.sizeof(dims), ctypes.addressof(dims), length)
            for x, dims, length in zip(deliveries, bounds, lengths, strict=True)
        ]
        table = np.array([*parcels, (0,) * 5], np.int64)
        self._alive = slots, pointers, staging, contents, arrays, shapes, bounds, table
        state, self._explain = self._state, entry.explain
        state.deliveries = table.ctypes.data
        state.context, state.count, state.inputs = entry.context, len(rows), sum(not x.is_output for x in arguments)
        state.slots, state.pointers, state.shapes = slots.ctypes.data, pointers.ctypes.data, shapes.ctypes.data
        state.function = entry.function

    def raise_failure(self) -> None:
        status, self._state.status = self._state.status, 0
        if status:
            raise ExecutionError(self._explain(status))


def native_source() -> str:
    """LLVM text. The functions call `python_prepare` and `python_invoke` for all that they cannot do."""
    return (_INVOKE + _DELIVER + _PREPARE).format(
        dynamic=abi.DYNAMIC,
        resize_tensor=abi.Context.ResizeTensor.offset,
        dims=abi.Tensor.dims.offset,
        allocation_type=abi.Tensor.allocation_type.offset,
        user_data=abi.Node.user_data.offset,
        tensors=abi.Context.tensors.offset,
        tensor_size=ctypes.sizeof(abi.Tensor),
        data=abi.Tensor.data.offset,
        bytes=abi.Tensor.bytes.offset,
    )
