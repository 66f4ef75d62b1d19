"""What every benchmark needs: to run contenders in turn, and to hold a figure against its target."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Word = str | Path | int
Samples = Sequence[float]
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def require_only_loopback() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        sys.exit(f"error: peers may see only loopback, not {interfaces}: use tests/bench/run")


@dataclass(frozen=True)
class Finished:
    began: float  # By the wall clock.
    seconds: float
    cpu_seconds: float  # Of the command and all that it waited for.
    stdout: str
    peak_bytes: int  # Resident, of the largest process among the command and those that it waited for.


@dataclass
class Bench:
    binary: Path
    first_release: Path
    scratch: Path  # Commands run here. It is removed after the benchmark.
    rounds: int
    missed: list[str] = field(default_factory=list)

    def run(
        self, *words: Word, cores: int = 2, exits: int = 0, env: Mapping[str, str] | None = None
    ) -> Finished:
        """Times a whole command, which must exit with `exits`."""
        command = [str(word) for word in words]
        allowed = os.sched_getaffinity(0)
        environment = {**os.environ, "TALLYHO_CACHE": str(self.scratch / "cache"), **(env or {})}
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            os.sched_setaffinity(0, sorted(allowed)[:cores])
            began, started = time.time(), time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self.scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            os.sched_setaffinity(0, allowed)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            stdout.seek(0)
            stderr.seek(0)
            if process.returncode != exits:
                sys.exit(
                    f"error: {command} exited with {process.returncode}:\n{stdout.read()}{stderr.read()}"
                )
            return Finished(
                began, seconds, usage.ru_utime + usage.ru_stime, stdout.read(), usage.ru_maxrss * 1024
            )

    def tallyho(self, verb: str, *words: Word, items: int, cores: int = 2) -> Finished:
        """Times `run` or `exec` on the CPU into a new folder `run`, and checks that all `items` passed."""
        shutil.rmtree(self.scratch / "run", ignore_errors=True)
        finished = self.run(self.binary, verb, "--out", "run", "--device", "cpu", *words, cores=cores)
        self.check_passed(items)
        return finished

    def earlier(self) -> "Bench":
        """The same, with the first release in the place of tallyho."""
        return replace(self, binary=self.first_release)

    def check_passed(self, items: int) -> None:
        summary = json.loads((self.scratch / "run/summary.json").read_text())
        if (summary["status"], summary["counts"]["succeeded"]) != ("passed", items):
            sys.exit(f"error: {items} items should have passed: {summary}")

    def records(self) -> list[dict[str, Any]]:
        """The outcomes of the latest `tallyho`."""
        return [json.loads(line) for line in self.run(self.binary, "records", "run").stdout.splitlines()]

    def peer(self, script: str, *words: Word, cores: int = 2) -> float:
        """Runs `peers/SCRIPT` with one thread a process. Its last line is the seconds that it measured."""
        path = Path(__file__).parent / "peers" / script
        finished = self.run(
            sys.executable,
            "-B",
            path,
            *words,
            cores=cores,
            env={**ONE_THREAD, "PYTHONPATH": str(path.parents[1])},
        )
        return float(finished.stdout.splitlines()[-1])

    def race(
        self,
        work: str,
        contenders: Mapping[str, Callable[[], float]],
        items: int | None = None,
        turns: int = 1,
    ) -> dict[str, Samples]:
        """Gives each contender `turns` a round, and prints the seconds it returns, or its rate for `items`."""
        print(f"\n{work}", flush=True)
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.rounds * turns):
            for name, contender in contenders.items():
                seconds[name].append(contender())
        for name, samples in seconds.items():
            figure = spread([items / s for s in samples], "items/s") if items else spread(samples, "s")
            print(f"  {name:<28} {figure}")
        return dict(seconds)

    def speedup(self, what: str, ours: Samples, *peers: Samples, required: float | None = None) -> None:
        """Holds our seconds against those of the best of `peers`."""
        ratios = [theirs / own for own, theirs in zip(ours, min(peers, key=statistics.median), strict=True)]
        self.target(what, ratios, "times", at_least=required)

    def target(
        self,
        what: str,
        samples: Samples,
        unit: str,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Prints a figure and, if it has a bound, whether its median is within that."""
        line, median = f"{what}: {spread(samples, unit)}", statistics.median(samples)
        for bound, words, sign in ((at_least, "at least", 1), (at_most, "at most", -1)):
            if bound is not None:
                met = sign * (median - bound) >= 0
                line += f"; needs {words} {bound:g}: {'met' if met else 'MISSED'}"
                if not met:
                    self.missed.append(line)
        print(f"  {line}", flush=True)


def spread(samples: Samples, unit: str) -> str:
    def show(number: float) -> str:
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"

    extremes = f"{show(min(samples))} to {show(max(samples))}" if len(samples) > 1 else "one run"
    return f"{show(statistics.median(samples))} {unit} ({extremes})"
