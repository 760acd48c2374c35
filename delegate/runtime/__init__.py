"""From a graph and a list of backends to something that runs."""

from .network import Network, load

__all__ = ["Network", "load"]
