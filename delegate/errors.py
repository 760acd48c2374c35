"""Every error that the package raises, and its warning."""


class DelegateError(Exception):
    """The base of all our errors."""


class GraphError(DelegateError):
    """An op was given types, shapes or attributes for which it is not defined."""


class UnsupportedError(DelegateError):
    """A valid op or model that the chosen backends cannot run."""


class BackendUnavailableError(DelegateError):
    """A backend cannot work on this machine. The message names the cure."""


class OptionError(DelegateError):
    """An unknown option or backend, or a value that an option does not take."""


class ExecutionError(DelegateError):
    """The data of a run is at fault: a wrong input, an index out of range, a division by zero."""


class InputError(DelegateError):
    """A file or a value that was given to a tool cannot be used."""


class BackendWarning(UserWarning):
    """A backend was passed over because it cannot work here or is at fault. The message names it."""
