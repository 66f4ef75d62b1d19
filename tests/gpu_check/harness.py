"""Runs tallyho on the GPU, within the time that there is."""

import gzip
import json
import os
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from .inputs import Json, write_pair, write_vectors

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "target/gpu-check"
BUDGET_SEC = 570


class Failed(Exception):
    """A check found something wrong."""


class Skipped(Exception):
    """A check cannot be made here."""


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise Failed(fault)


class Lab:
    """What each check is given. A check yields lines to print, and raises if it fails."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.runs, self.deadline = folder, 0, time.monotonic() + BUDGET_SEC
        self.binary = folder / "tallyho"
        self.binary.write_bytes(gzip.decompress((KIT / "tallyho.gz").read_bytes()))
        self.binary.chmod(0o700)
        self.machine = json.loads(self.tallyho("devices", "--device", "cuda", "--json"))
        self.gpu = self.machine["devices"][0]
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu["uuid"]
        self.emulated = "Emulated" in self.gpu["name"]
        self.side = 160 if self.emulated else 2048
        self.pair = write_pair(folder, self.side)
        self.vectors = (600, 40, 50) if self.emulated else (100_000, 1000, 128)
        reference, queries, width = self.vectors
        write_vectors(folder / "reference.npy", reference, width)
        write_vectors(folder / "queries.npy", queries, width)

    def execute(self, command: list[str], statuses: tuple[int, ...] | None) -> str:
        """Its stdout. A command that overruns is killed, and its workers end with it."""
        limit = min(120, self.deadline - time.monotonic())
        require(limit > 0, "the ten minutes are over")
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=self.folder, stdout=pipe, stderr=pipe, start_new_session=True
        ) as child:
            try:
                out, err = (text.decode(errors="replace") for text in child.communicate(timeout=limit))
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(child.pid, signal.SIGKILL)
                raise
        require(statuses is None or child.returncode in statuses, f"{command[1:]} gave:\n{out}{err}")
        return out

    def tallyho(self, *arguments: str) -> str:
        return self.execute([str(self.binary), *arguments], (0,))

    def command(self, workload: str, items: list[Json], flags: str) -> tuple[str, list[str]]:
        """A new run's folder, and the command that makes it."""
        self.runs += 1
        run = f"run{self.runs}"
        (self.folder / f"{run}.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
        if workload == "launcher":
            workload, flags = str(KIT / "launcher.wasm"), f"{flags} --trust-kernels"
        return run, [str(self.binary), "run", workload, f"{run}.jsonl", "--out", run, *flags.split()]

    def run(self, workload: str, items: list[Json], flags: str, *statuses: int) -> tuple[str, list[Json]]:
        run, command = self.command(workload, items, flags)
        self.execute(command, statuses or (0,))
        return run, [json.loads(line) for line in self.tallyho("records", run).splitlines()]

    def spans(self, run: str, category: str) -> dict[str, list[float]]:
        """Seconds by CUDA events, for each name."""
        seconds = defaultdict(list)
        for event in json.loads(self.tallyho("trace", run))["traceEvents"]:
            if event.get("cat") == category:
                seconds[event["name"]].append(max(event["dur"], 1) / 1e6)
        require(bool(seconds), f"the trace has no {category} spans")
        return seconds
