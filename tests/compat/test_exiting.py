import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

UNFINISHED_BUSINESS = """
import atexit, threading
from nnunet_ext.compat.exiting import exit_promptly

atexit.register(print, "handler")
threading.Timer(0.2, print, ["thread"]).start()
print("buffered")
exit_promptly()
"""

COMMAND_AFTER_TORCHS_COMPILER = """
import torch._dynamo
from nnunet_ext.cli import main

main()
"""


def python(program, *arguments):
    """With -E, so that a PYTHONUNBUFFERED of the machine can't hide a missing flush."""
    return subprocess.run([sys.executable, "-E", "-c", program, *arguments], capture_output=True, text=True)


def test_a_prompt_exit_waits_for_threads_runs_the_handlers_and_loses_no_output():
    ended = python(UNFINISHED_BUSINESS)
    assert (ended.returncode, ended.stdout.split(), ended.stderr) == (0, ["buffered", "thread", "handler"], "")


def test_a_prompt_exit_needs_no_standard_output():
    ended = python("import sys; sys.stdout = None" + UNFINISHED_BUSINESS)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_command_that_succeeds_ends_in_silence():
    ended = python(COMMAND_AFTER_TORCHS_COMPILER, "--version")
    assert (ended.returncode, ended.stderr) == (0, "") and ended.stdout[0].isdigit()


def test_a_command_that_fails_ends_with_its_error(tmp_path):
    ended = python(COMMAND_AFTER_TORCHS_COMPILER, "evaluate", tmp_path / "absent", tmp_path)
    assert ended.returncode == 1 and ended.stderr.splitlines()[-1].startswith("Error: ")
