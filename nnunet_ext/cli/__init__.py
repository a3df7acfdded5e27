"""The `nnunet-ext` command: parsing and printing only. Each command imports its work late, so help loads no torch."""

import logging
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, Parameter

from nnunet_ext._utils.machine import collect_less_garbage
from nnunet_ext.cli import converting, experimenting, judging, predicting, preparing, sharing
from nnunet_ext.compat.exiting import exit_promptly
from nnunet_ext.errors import on_command_line, report_without_traceback

app = App(
    name="nnunet-ext",
    help="Published 2D segmentation networks for nnU-Net v2.",
    version=lambda: version("nnunet-ext"),
    default_parameter=Parameter(negative=()),
)
app.command(converting.convert)
app.command(preparing.configure, help_epilogue=preparing.SETTINGS_HELP)
for _command in (
    preparing.download,
    preparing.doctor,
    experimenting.cv,
    experimenting.test,
    experimenting.refine,
    experimenting.calibrate,
    judging.evaluate,
    judging.compare,
    predicting.predict,
    sharing.export,
    sharing.import_edldnet,
    experimenting.demo,
):
    app.command(_command)


class _Printing(logging.Handler):
    """Prints the library's log: its news on the standard output, and its warnings and errors on the standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr if record.levelno >= logging.WARNING else sys.stdout, flush=True)


def run(words: Sequence[str] | None = None, *, exit_on_error: bool = True) -> None:
    """Run one command, by default that of `sys.argv`, and print what the library logs meanwhile."""
    library, handler = logging.getLogger("nnunet_ext"), _Printing()
    level = library.level
    library.setLevel(logging.INFO)
    library.addHandler(handler)
    library.propagate = False  # some of our dependencies give the root logger a handler
    try:
        with on_command_line():
            app(words, exit_on_error=exit_on_error)
    finally:
        library.propagate = True
        library.removeHandler(handler)
        library.setLevel(level)


def main() -> None:
    collect_less_garbage()
    report_without_traceback()
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # before 2.16, about timm's jit.interface
    try:
        _run_and_exit()
    except OSError as error:  # a full disk, a folder that can't be written
        sys.exit(f"Error: {error}")


def _run_and_exit() -> None:
    try:
        run()
    except SystemExit as end:  # cyclopts ends every command with one
        if end.code:
            raise
    exit_promptly()
