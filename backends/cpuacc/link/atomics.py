"""Words that threads share, and calls through addresses: what the driver needs beyond a kernel's vectors."""

from __future__ import annotations

from ..codegen.vector import BOOL, INT64, SCALAR, Code, Index, Pointer, Value


def first_argument(code: Code) -> Pointer:
    return Pointer(code, INT64, "%arguments")


def as_pointer(address: Value) -> Pointer:
    return address.pointing_to(INT64)


def call(function: Value, *arguments: Index | Pointer) -> None:
    code = function.code
    operands = ", ".join(str(code.as_index(x) if isinstance(x, int) else x) for x in arguments)
    code.assign(f"call i32 {as_pointer(function).base}({operands})")


def atomic_load(word: Pointer) -> Value:
    return word.code.emit(INT64, SCALAR, f"load atomic i64, {word} seq_cst, align 8")


def atomic_store(word: Pointer, value: Value) -> None:
    """Whoever loads this value also sees all that was written before it."""
    word.code.write(f"store atomic {value}, {word} release, align 8")


def atomic_add(word: Pointer, amount: Index) -> None:
    word.code.assign(f"atomicrmw add {word}, {word.code.as_index(amount)} seq_cst")


def take_ticket(counter: Pointer, seen: Value, wanted: Value) -> Value:
    """Move a counter on from `seen` if that is wanted and nobody else has; a needless attempt would take its line."""
    code = counter.code
    outcome = code.local(BOOL)
    outcome.store(code.constant(0, BOOL, SCALAR))
    with code.when(wanted):
        pair = code.assign(f"cmpxchg {counter}, {seen}, {seen + 1} acq_rel acquire")
        outcome.store(code.emit(BOOL, SCALAR, f"extractvalue {{i64, i1}} {pair}, 1"))
    return outcome.load()
