"""An installation of attune's tools, and the launchers that pip puts on PATH for them."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

# It holds bin, lib and include, and serves as CMAKE_PREFIX_PATH.
PREFIX = Path(__file__).resolve().parent


def _become(program: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    path = str(PREFIX / "bin" / program)
    os.execv(path, [path, *sys.argv[1:]])


def run_command() -> NoReturn:
    _become("attune")


def run_worker() -> NoReturn:
    _become("attune-worker")
