"""Ends a process without Python's last search for garbage, which is slow once torch is imported."""

import atexit
import os
import sys
import threading
from typing import NoReturn


def exit_promptly() -> NoReturn:
    """Exit with status 0, in the way that `multiprocessing` ends its processes.

    `gc.freeze` would spare the search too, but Triton then prints a page about objects that have leaked.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):  # None, if the shell closed it
        stream.flush()
    os._exit(0)
