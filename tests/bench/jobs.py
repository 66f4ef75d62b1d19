"""How busy staggered jobs are, and how long a handover pauses new work.

Each job is a real `tallyho join` under a host name of its own, over loopback. Nothing stands in for Slurm.
"""

import signal
import subprocess
import sys
import time
from datetime import datetime
from itertools import pairwise

from harness import Bench

JOBS, WORKERS = 8, 4
SLEEP = 0.5
# Seconds from one job's start to the next one's, and from a job's start to its warning.
STAGGER, LIFE = 4, 40


def join(bench: Bench, number: int) -> subprocess.Popen[bytes]:
    named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', f"n{number}")
    return subprocess.Popen(
        (*named, bench.binary, "--quiet", "join", "run"), cwd=bench.scratch, stdout=subprocess.DEVNULL
    )


def lend_in_turn(bench: Bench) -> dict[str, float]:
    """Gives the seconds for which each host's process has lived."""
    jobs: dict[int, tuple[subprocess.Popen[bytes], float]] = {}
    lives: dict[str, float] = {}
    began, warned = time.monotonic(), set()
    while len(lives) < JOBS:
        now = time.monotonic()
        if len(jobs) < JOBS and now >= began + STAGGER * len(jobs):
            jobs[len(jobs)] = (join(bench, len(jobs)), now)
        for number, (process, since) in jobs.items():
            if process.poll() is not None:
                lives.setdefault(f"n{number}", now - since)
            elif now >= since + LIFE and number not in warned:
                process.send_signal(signal.SIGUSR1)
                warned.add(number)
        time.sleep(0.005)
    return lives


def longest_pause(starts: list[float], around: float) -> float:
    return max(b - a for a, b in pairwise(starts) if a < around + 5 and b > around - 5)


def measure(bench: Bench) -> None:
    print(f"\n{JOBS} jobs of {WORKERS} workers, {STAGGER} s apart, each warned after {LIFE} s", flush=True)
    items = 2 * int(JOBS * WORKERS * LIFE / SLEEP)
    flags = ("--out", "run", "--device", "cpu", "--workers", WORKERS, "--limit", 1)
    bench.run(bench.binary, "exec", "--range", f"1..{items}", *flags, "--", "sleep", str(SLEEP), exits=3)
    lives = lend_in_turn(bench)

    # All ran on this machine, so their clocks agree.
    records = [record for record in bench.records() if record["devices"][0]["host"] in lives]
    if any(record["attempt"] != 1 for record in records):
        sys.exit("error: an item was started twice")
    asleep = {
        host: SLEEP * sum(record["devices"][0]["host"] == host for record in records) / WORKERS / life
        for host, life in lives.items()
    }
    bench.target(
        "the least busy job, from its start to its exit", [100 * min(asleep.values())], "%", at_least=95
    )
    bench.target("all jobs", [100 * share for share in asleep.values()], "%")

    starts = sorted(datetime.fromisoformat(record["started_at"]).timestamp() for record in records)
    handovers = []
    for segment in sorted((bench.scratch / "run/journal").iterdir()):
        if '"heir"' in segment.read_text().splitlines()[-1]:
            handovers.append(segment.stat().st_mtime)
    pauses = [longest_pause(starts, around) for around in handovers]
    bench.target("the longest time without a start around a handover", [max(pauses)], "s", at_most=5)
