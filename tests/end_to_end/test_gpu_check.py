"""The command that checks a GPU, with stand-ins for its checks."""

from pathlib import Path

import psutil
import pytest
from check_gpu import Check, as_markdown, run_checks

HANGING = """
import subprocess, sys, time
print("found", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
time.sleep(600)
"""


def python(title, code, **options):
    return Check(title, ["-c", code], "^found", **options)


def test_the_table_has_the_findings_and_a_failures_last_words():
    passing = python("first", "print('noise'); print('found  a|b')")
    failing = python("second", f"raise OSError({str(Path.home() / 'file')!r})")
    table = as_markdown(run_checks([passing, failing], 600))
    assert "| first | ok |" in table and r"`found a\|b`" in table and "noise" not in table
    assert "| second | FAILED |" in table and "OSError: ~" in table


@pytest.mark.slow
def test_a_check_that_hangs_is_ended_with_its_processes_and_leaves_time_for_the_next():
    hanging, after = run_checks([python("hangs", HANGING, most_of_the_time=0.01), python("after", "")], 500)
    assert (hanging.state, after.state) == ("out of time", "ok")
    child = int(hanging.output.split()[1])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_no_check_begins_after_the_time_limit():
    [outcome] = run_checks([python("late", "")], 0)
    assert outcome.state == "not begun"


@pytest.mark.slow
def test_a_failed_test_counts_although_the_others_ran_out_of_time():
    [outcome] = run_checks([python("tests", f"print('[gw0] [ 5%] FAILED test_gpu.py::test_a'){HANGING}")], 5)
    assert outcome.state == "FAILED"
