"""A dataclass that is finished late behaves like any other, whatever is first done with it."""

import copy
import dataclasses
import inspect
from typing import ClassVar

import pytest

from delegate import fields


def family(dataclass):
    @dataclass(frozen=True, eq=False, repr=False)
    class Base:
        limit: ClassVar[int] = 9
        first: int
        flag: bool = dataclasses.field(default=True, kw_only=True)

        def __post_init__(self):
            if self.first > self.limit:
                raise ValueError("too large")

    @dataclass(frozen=True, eq=False, repr=False, kw_only=True)
    class Child(Base):
        second: int = 2

    return Child


def with_ordinary_subclass(kind):
    @dataclasses.dataclass(frozen=True)
    class Ordinary(kind):
        third: int = 3

    return vars(Ordinary(1, 4, second=5))


def with_plain_subclass(kind):
    class Plain(kind):
        def __init__(self):
            super().__init__(1)
            self.more = 7

    return vars(Plain())


USES = {
    "instance": lambda kind: vars(kind(1, flag=False)),
    "signature": lambda kind: str(inspect.signature(kind)),
    "fields": lambda kind: [(x.name, x.default, x.kw_only) for x in dataclasses.fields(kind)],
    "replace": lambda kind: vars(dataclasses.replace(copy.deepcopy(kind(1)), second=3)),
    "match": lambda kind: kind.__match_args__,
    "post init": lambda kind: kind(10),
    "missing argument": lambda kind: kind(),
    "assignment": lambda kind: setattr(kind(1), "first", 2),
    "new attribute": lambda kind: setattr(kind(1), "other", 2),
    "deletion": lambda kind: delattr(kind(1), "first"),
    "ordinary subclass": with_ordinary_subclass,
    "plain subclass": with_plain_subclass,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_it_behaves_as_the_standard_one(use):
    def outcome(kind):
        try:
            return use(kind)
        except (TypeError, ValueError, dataclasses.FrozenInstanceError) as error:
            return type(error)

    late = family(fields.dataclass)
    assert outcome(late) == outcome(late) == outcome(family(dataclasses.dataclass))


def test_nothing_is_generated_before_the_first_use():
    kind = family(fields.dataclass)
    assert not inspect.isfunction(vars(kind)["__init__"])
    kind(1)
    assert inspect.isfunction(vars(kind)["__init__"])
