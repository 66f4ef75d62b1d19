"""How fast and how busy the GPU is, and whether tallyho and profilers see it rightly."""

import ctypes
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from unittest import mock

from .harness import KIT, Lab, Skipped, require

HOLD = """
import ctypes, sys, time
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(int(sys.argv[1]))) == 2:
    sys.exit("CUDA_ERROR_OUT_OF_MEMORY")
print("held", flush=True)
time.sleep(3)
"""


def copy_rate(size: int) -> float:
    """Bytes a second, read and written, of the driver's own copy within the GPU."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        status = getattr(driver, name)(*arguments)
        require(status == 0, f"{name} gave the CUDA error {status}")

    context, start, end, source, target = (ctypes.c_void_p() for _ in range(5))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    for memory, event in ((source, start), (target, end)):
        call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(size))
        call("cuEventCreate", ctypes.byref(event), 0)
    milliseconds, times = ctypes.c_float(), []
    for _ in range(11):
        call("cuEventRecord", start, None)
        call("cuMemcpyDtoDAsync_v2", target, source, ctypes.c_size_t(size), None)
        call("cuEventRecord", end, None)
        call("cuEventSynchronize", end)
        call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
        times.append(milliseconds.value / 1e3)
    # A GPU in exclusive mode is needed for the next check.
    call("cuDevicePrimaryCtxRelease_v2", 0)
    return 2 * size / statistics.median(times)


def kernel_and_transfer_times(lab: Lab) -> Iterator[str]:
    items = 5
    run, outcomes = lab.run("subtract", [lab.pair] * items, f"--device cuda --profile-first {items}")
    for category in ("kernel", "transfer"):
        longest = sorted(lab.spans(run, category).items(), key=lambda span: -sum(span[1]))[:6]
        for name, seconds in longest:
            yield f"{name}: {1e3 * sum(seconds) / items:.3f} ms an item (calls: {len(seconds) / items:g})"
    phases = {name: [each["timings_sec"][name] for each in outcomes] for name in outcomes[0]["timings_sec"]}
    medians = (f"{name} {1e3 * statistics.median(seconds):.1f} ms" for name, seconds in phases.items())
    yield f"median phases of a {lab.side}² pair: {', '.join(medians)}"


def bandwidth(lab: Lab) -> Iterator[str]:
    # Several times the largest cache.
    count = 2**17 if lab.emulated else 2**25
    arguments = [{"ramp": count}, {"zeros": count}, {"i32": count}]
    item = {"kernel": "copy", "blocks": count // 1024, "threads": 256, "arguments": arguments}
    run, outcomes = lab.run("launcher", [item] * 5, "--device cuda --profile-first 5")
    require(all(a == b for a, b in (each["record"]["buffers"] for each in outcomes)), "the copy differs")
    ceiling = copy_rate(8 * count)
    yield f"the driver's copy of {8 * count >> 20} MiB: {ceiling / 1e9:.1f} GB/s, read and written"
    rate = 16 * count / statistics.median(lab.spans(run, "kernel")["copy"])
    yield f"a copying kernel: {rate / 1e9:.1f} GB/s, {rate / ceiling:.0%} of that"
    for name, seconds in lab.spans(run, "transfer").items():
        yield f"{name}: {8 * count / statistics.median(seconds) / 1e9:.1f} GB/s"
    run, _ = lab.run(
        "subtract", [lab.pair] * 3, "--device cuda --profile-first 3 --set solver=constant", 0, 1
    )
    # It reads a residual and a variance for each pixel.
    rate = 16 * lab.side**2 / statistics.median(lab.spans(run, "kernel")["sum_residual"])
    yield f"subtract's sum_residual: {rate / 1e9:.1f} GB/s, {rate / ceiling:.0%} of the driver's copy"


def usage_by_nvml(lab: Lab) -> Iterator[str]:
    seconds, count = 4, 2**20 if lab.emulated else 2**25
    spin = {"kernel": "wait", "arguments": [{"i32": seconds}]}
    _, [spun] = lab.run("launcher", [spin], "--device cuda")
    usage = spun["usage"]
    if usage["gpu_memory_bytes"] is None:
        require(usage["gpu_busy"] is None and usage["energy_joules"] is None, f"a guess: {usage}")
        raise Skipped("NVML lists none of our processes, as in a container, and all is rightly null")
    require((usage["gpu_busy"] or 0) >= 0.6, f"a kernel that spins for {seconds} s gave {usage}")
    watts = (usage["energy_joules"] or 0) / spun["wall_sec"]
    require(10 <= watts <= 1500, f"it drew {watts:.0f} W: {usage}")
    yield f"a spinning kernel: {usage['gpu_busy']:.0%} busy, {watts:.0f} W"

    # It holds the bytes that it is given for 3 s.
    (lab.folder / "hold.py").write_text(HOLD)
    hold = ["--device", "cuda", "--", sys.executable, "hold.py", "{item}"]
    lab.tallyho("exec", "--grid", f"item=8,{8 * count + 8}", "--out", "held", *hold)
    lines = lab.tallyho("records", "held").splitlines()
    least, most = (json.loads(line)["usage"]["gpu_memory_bytes"] for line in lines)
    require(abs(most - least - 8 * count) <= 4 << 20, f"{8 * count} bytes more showed as {most - least}")
    events = [json.loads(line)["event"] for line in (lab.folder / "held/journal/0001.jsonl").open()]
    used = [gpu["memory"] or 0 for event in events for gpu in event.get("load", {}).get("gpus", [])]
    require(most <= max(used) <= lab.gpu["memory_bytes"], f"the GPU's own count of memory gave {used}")
    yield f"{8 * count >> 20} MiB more showed as {(most - least) >> 20} MiB, beside {least >> 20} MiB"

    with subprocess.Popen([sys.executable, "hold.py", "8"], cwd=lab.folder, stdout=subprocess.PIPE) as other:
        require(other.stdout is not None and other.stdout.readline() == b"held\n", "hold.py failed")
        stranger = json.loads(lab.tallyho("devices", "--json"))["devices"][0]["used_by"]
        require(f"process {other.pid}" in (stranger or ""), f"its user is given as {stranger}")
    large = lab.gpu["memory_bytes"] * 6 // 10
    shared = ["--grid", f"item={large},{large + 8}", "--out", "shared", "--workers-per-gpu", "2"]
    require("memory-short" in lab.tallyho("exec", *shared, *hold), "two large items shared the GPU")
    yield "a stranger is seen, and two items of 60% of the GPU each take turns"


def busy_share(lab: Lab) -> Iterator[str]:
    """By CUDA events, with the workers that each workload asks for."""
    items = 4 if lab.emulated else 16
    for workload, item, options in (
        ("subtract", lab.pair, ""),
        ("neighbours", {"queries": "queries.npy"}, "--set reference=reference.npy"),
    ):
        run, outcomes = lab.run(workload, [item] * items, f"--device cuda --profile-first {items} {options}")
        kernels = sum(sum(seconds) for seconds in lab.spans(run, "kernel").values())
        share = kernels / sum(each["wall_sec"] for each in outcomes)
        require(0 < share <= 1, f"{workload}'s kernels took {share:.0%} of its items' time")
        workers = len({each["worker"] for each in outcomes})
        yield f"{workload}: kernels run for {share:.1%} of an item's time; workers: {workers}"


def waiting_takes_no_cpu(lab: Lab) -> Iterator[str]:
    if lab.emulated:
        raise Skipped("the emulator's kernels run on the worker's own CPU")
    _, [_, spun] = lab.run("launcher", [{"kernel": "wait", "arguments": [{"i32": 2}]}] * 2, "--device cuda")
    share = spun["usage"]["cpu_sec"] / spun["wall_sec"]
    require(share < 0.1, f"a worker that waits for its kernel uses {share:.0%} of a core")
    yield f"a worker that waits for its kernel uses {share:.1%} of a core"


def nvtx_ranges(lab: Lab) -> Iterator[str]:
    work = ("neighbours", [{"queries": "queries.npy"}] * 2, "--device cuda --set reference=reference.npy")
    wanted = ("item 2 attempt 1", "prepare", "search", "launch ")
    with mock.patch.dict(os.environ, NVTX_INJECTION64_PATH=str(KIT / "nvtx.so")):
        lab.run(*work)
    notes = "".join(path.read_text() for path in lab.folder.glob("nvtx.[0-9]*"))
    pushes, pops = notes.count("push "), notes.count("pop\n")
    require(pushes == pops and all(f"push {name}" in notes for name in wanted), f"the ranges are:\n{notes}")
    yield f"our own listener: {pushes} ranges, each closed once"

    nsys = shutil.which("nsys") or shutil.which("/usr/local/cuda/bin/nsys")
    if lab.emulated or not nsys:
        raise Skipped("Nsight Systems needs a real GPU" if nsys else "Nsight Systems is not installed")
    lab.execute([nsys, "profile", "--trace", "cuda,nvtx", "--output", "nsight", *lab.command(*work)[1]], (0,))
    ranges = lab.execute([nsys, "stats", "--report", "nvtx_sum", "--format", "csv", "nsight.nsys-rep"], (0,))
    require(all(name in ranges for name in wanted), f"Nsight Systems shows:\n{ranges}")
    yield "Nsight Systems shows attempts, phases and launches"
