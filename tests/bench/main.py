"""Measures tallyho beside its peers, in turn and on the same two cores. Exits 1 if a target is missed."""

import argparse
import importlib
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

from harness import Bench, require_only_loopback

HERE = Path(__file__).parent
# Each other module here is a benchmark, with a function `measure(bench)`.
NAMES = sorted({path.stem for path in HERE.glob("*.py")} - {"main", "harness"})


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=2, help="turns for each contender (default: 2)")
    parsed = parser.parse_args()
    if unknown := sorted(set(parsed.names) - set(NAMES)):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if parsed.rounds < 1:
        parser.error("--rounds must be at least 1")
    return parsed


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start"


def main() -> int:
    parsed = arguments()
    require_only_loopback()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    binary = Path(os.environ["TALLYHO_BINARY"]).resolve()
    first_release = Path(os.environ["TALLYHO_FIRST_RELEASE"])
    print(f"{machine()}\nEach figure is a median (least to most); each ratio is taken within a round.")
    missed = []
    for name in parsed.names or NAMES:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            bench = Bench(binary, first_release, Path(scratch), parsed.rounds)
            importlib.import_module(name).measure(bench)
        print(f"  [{name} took {time.monotonic() - started:.0f} s]", flush=True)
        missed += bench.missed
    print("\nMissed:" if missed else "\nEvery target was met.", *missed, sep="\n  ")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
