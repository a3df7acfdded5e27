"""The error for anything that the user can put right."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import TracebackType
from typing import Any


class InputError(ValueError):
    """A setting, file or argument that can't be used. The message names the cause and a remedy."""


def first_line(error: BaseException) -> str:
    """The cause in a long message, where torch and the Hugging Face client put it."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def last_line(error: BaseException) -> str:
    """The cause in a long message, where SimpleITK and nnU-Net put it."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def optional(module: str, extra: str) -> Any:
    """Import a library that only one of our extras installs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'This needs the extra `{extra}`. In the repository, run: pip install ".[{extra}]"') from None


_on_command_line = False


def option(flag: str, argument: str) -> str:
    """How a message names an option: by its `flag` on the command line, and by its `argument` in Python."""
    return flag if _on_command_line else argument


@contextmanager
def on_command_line() -> Iterator[None]:
    """Within this block, messages name flags. It holds for every thread, since cases are read in threads."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


class _PlainHook:
    def __init__(self) -> None:
        self._previous = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, InputError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            self._previous(kind, error, traceback)


def report_without_traceback() -> None:
    """Let an uncaught `InputError` end the process with its message alone, in nnU-Net's commands as in ours."""
    if not isinstance(sys.excepthook, _PlainHook):
        sys.excepthook = _PlainHook()
