"""The thread pool that helps an interpreter's own thread with its runs. It is implemented in `native/team.c`."""

from __future__ import annotations

from ctypes import c_int, c_void_p

from delegate import native

_new_team = native.declare("new_team", c_void_p, c_int)
_team_size = native.declare("team_size", c_int, c_void_p)


class Team:
    """A thread pool. Its helper threads start with the first run that benefits, and sleep between runs."""

    def __init__(self, threads: int) -> None:
        self.address: int | None = _new_team(min(threads, 2**31 - 1))
        self.size: int = _team_size(self.address)
        """The number of threads, including the caller."""
        native.release_with(self, "free_team", self.address)
