"""Our kernels have no faults that NVIDIA's tools find, and a run survives those of others."""

import json
import re
import shutil
import time
from collections.abc import Iterator

from .harness import Lab, Skipped, require
from .inputs import Json, write_pair, write_stamps, write_vectors

OPTIONS = {"neighbours": "--set reference=few.npy"}


def compute_sanitizer(lab: Lab) -> Iterator[str]:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if lab.emulated or not sanitizer:
        raise Skipped("the emulator makes these checks itself" if lab.emulated else "it is not installed")

    def watch(tool: str, workload: str, item: Json) -> tuple[str, list[str]]:
        run, command = lab.command(workload, [item], f"--device cuda {OPTIONS.get(workload, '')}")
        log = lab.execute([sanitizer, "--tool", tool, "--target-processes", "all", *command], None)
        if "Device not supported" in log:
            raise Skipped("it does not support this machine")
        return run, re.findall(
            r"^=+ .*(?:Invalid|Uninitialized|Race|Barrier error|hazard det).*", log, re.MULTILINE
        )

    # Silence means something only if the tools can be heard from a worker.
    planted: dict[str, Json] = {
        "memcheck": {"kernel": "poke", "arguments": [{"zeros": 1}, {"u64": 1}]},
        "racecheck": {"kernel": "tiles_read_too_soon", "threads": 64, "arguments": [{"ramp": 128}] * 2},
    }
    for tool, item in planted.items():
        require(bool(watch(tool, "launcher", item)[1]), f"{tool} missed a planted fault")
    write_vectors(lab.folder / "few.npy", 300, 50)
    items = {
        "subtract": write_pair(lab.folder, 160),
        "dipoles": write_stamps(lab.folder, 16),
        "neighbours": {"queries": "few.npy"},
    }
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        for workload, item in items.items():
            run, reports = watch(tool, workload, item)
            require(not reports, f"{tool} on {workload}:\n" + "\n".join(reports[:10]))
            summary = json.loads((lab.folder / run / "summary.json").read_text())
            require(summary["status"] == "passed", f"{workload} failed under {tool}")
        yield f"{tool}: nothing in {', '.join(items)}"


def survive(lab: Lab, bad: Json, kind: str, flags: str) -> Json:
    """The outcome of `bad`, which must be the only one of six items to fail."""
    sound = {"kernel": "scale", "threads": 32, "arguments": [{"values": [1, 2]}, {"i32": 2}, {"f64": 2}]}
    _, outcomes = lab.run("launcher", [sound] * 2 + [bad] + [sound] * 3, f"--device cuda {flags}", 1)
    failed = outcomes.pop(2)
    require((failed["error"] or {}).get("kind") == kind, f"the bad item ended as {failed}")
    require([each["record"] for each in outcomes] == [{"buffers": [[2, 4]]}] * 5, f"the rest: {outcomes}")
    return failed


def recovery_from_a_fault(lab: Lab) -> Iterator[str]:
    failed = survive(lab, {"kernel": "poke", "arguments": [{"zeros": 1}, {"u64": 2**40}]}, "device", "")
    yield f"one item failed, and the other five succeeded: {failed['error']['message']}"


def recovery_from_a_long_kernel(lab: Lab) -> Iterator[str]:
    started = time.monotonic()
    survive(lab, {"kernel": "wait", "arguments": [{"i32": 20}]}, "timeout", "--item-timeout 3s")
    yield f"a kernel of 20 s timed out at 3 s, and the run ended after {time.monotonic() - started:.1f} s"
