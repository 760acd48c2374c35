"""The package's exception and warning classes."""


class DelegateError(Exception):
    """The base of all our errors."""


class GraphError(DelegateError):
    """An op was given types, shapes or attributes for which it is not defined."""


class UnsupportedError(DelegateError):
    """A valid op or model that the chosen backends cannot run."""


class BackendUnavailableError(DelegateError):
    """A backend cannot work on this machine. The message says how to fix that."""


class BackendError(DelegateError):
    """A backend failed to compile or to run nodes that it supports. The message names both."""


class OptionError(DelegateError):
    """An unknown option or backend, or a value that an option does not take."""


class ExecutionError(DelegateError):
    """A run failed because of its data: a wrong input, an index out of range, a division by zero."""


class InputError(DelegateError):
    """A file or a value that was given to a tool cannot be used."""


class BackendWarning(UserWarning):
    """A backend was skipped because it cannot work on this machine or is faulty. The message names it."""


def describe_error(error: BaseException) -> str:
    """The message of one of our errors, or of any other error with its type in front."""
    kind = "out of memory" if isinstance(error, MemoryError) else f"unexpected {type(error).__name__}"
    return str(error) if isinstance(error, DelegateError) else f"{kind}: {error}"


def describes_crash(message: str) -> bool:
    """Whether `describe_error` made this message from an exception that is not one of ours."""
    return message.startswith("unexpected ")


def blamed(error: Exception, circumstances: str) -> DelegateError:
    """Append `circumstances` to a backend's error. Our errors keep their type, and others become BackendError."""
    kind = next((kind for kind in type(error).__mro__ if kind.__module__ == __name__), BackendError)
    return kind(f"{describe_error(error)} ({circumstances})")  # type: ignore[no-any-return]
