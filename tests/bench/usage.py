"""What measuring costs an item that is a process."""

import os
import resource
import subprocess
import time
from pathlib import Path

from harness import Bench

ITEMS = 10_000


def monitor_seconds(process: int) -> float:
    """The CPU time so far of the agent's thread that samples the workers, by the kernel's scheduler."""
    try:
        threads = Path(f"/proc/{process}/task").iterdir()
        monitors = [thread for thread in threads if (thread / "comm").read_text() == "monitor\n"]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in monitors) / 1e9
    except OSError:
        return 0


def seconds_a_reading() -> float:
    """A worker asks the kernel twice for each item. From Python, that costs more than it does there."""
    began = time.process_time()
    for _ in range(100_000):
        resource.getrusage(resource.RUSAGE_CHILDREN)
    return 2 * (time.process_time() - began) / 100_000


def share(bench: Bench, folder: str) -> float:
    work = [
        "exec",
        "--quiet",
        "--range",
        f"1..{ITEMS}",
        "--device",
        "cpu",
        "--out",
        folder,
        "--",
        "/bin/true",
    ]
    run, sampling = subprocess.Popen([bench.binary, *work], cwd=bench.scratch, stdout=subprocess.DEVNULL), 0.0
    began = time.perf_counter()
    while os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        sampling = max(sampling, monitor_seconds(run.pid))
        time.sleep(0.05)
    if run.wait() != 0 or sampling == 0:
        raise SystemExit("error: the run failed, or its monitor was not seen")
    return 100 * (sampling + ITEMS * seconds_a_reading()) / (2 * (time.perf_counter() - began))


def measure(bench: Bench) -> None:
    print(f"\n{ITEMS:,} times /bin/true on 2 workers", flush=True)
    shares = [share(bench, f"run-{turn}") for turn in range(bench.rounds)]
    bench.target("of both cores' time, spent on measuring", shares, "%", at_most=3)
