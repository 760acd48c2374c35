"""The threads that help an interpreter's own with its runs. They are those of `native/team.c`."""

from __future__ import annotations

from ctypes import c_int, c_void_p

from delegate import native

_new_team = native.declare("new_team", c_void_p, c_int)
_team_size = native.declare("team_size", c_int, c_void_p)


class Team:
    """Its helpers start with the first run that gains from them, and sleep between runs until it is collected."""

    def __init__(self, threads: int) -> None:
        self.address: int | None = _new_team(min(threads, 2**31 - 1))
        self.size: int = _team_size(self.address)
        """With the caller."""
        native.release_with(self, "free_team", self.address)
