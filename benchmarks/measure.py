"""Time and peak memory, of a call in this process or of a command."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
CLI = Path(sys.executable).with_name("mvmiss")
# A process inherits its parent's peak, so commands are started from this small one.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20))
"""


def timed(call: Callable[[], Any], cap: float = 0) -> tuple[Any, float]:
    """The result and the seconds that it took. The result is None if `cap` seconds did not suffice."""

    def stop(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, cap)
    start = time.perf_counter()
    try:
        return call(), time.perf_counter() - start
    except TimeoutError:
        return None, cap
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def command(*words: object) -> Row:
    """From a fresh process, start-up included."""
    line = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
    done, seconds = timed(lambda: subprocess.run(line, capture_output=True, text=True))
    if done.returncode:
        sys.exit(done.stderr)
    return {"seconds": seconds, "peak GiB": float(done.stdout)}


def script(code: str, *arguments: object) -> Row:
    return command(sys.executable, "-c", f"import mvmiss; from sys import argv; {code}", *arguments)


def empty_cache(scratch: Path) -> None:
    os.environ["MVMISS_CACHE"] = tempfile.mkdtemp(dir=scratch)
