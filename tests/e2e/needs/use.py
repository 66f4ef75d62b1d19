"""Uses what its item says: `mb` of memory, `cpu` seconds, `gpu_mb`, and `sleep`. It can also be resident."""

import json
import os
import sys
import time

HELD = []


def hold_on_gpu(megabytes):
    import ctypes

    cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0 and cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(megabytes << 20)) != 0:
        raise RuntimeError("CUDA out of memory. Tried to allocate more")


def work(item):
    began = time.monotonic()
    held = b"x" * (item.get("mb", 0) << 20)
    if "gpu_mb" in item:
        hold_on_gpu(item["gpu_mb"])
    # Each fork has the same pages, and as many more of its own.
    for _ in range(item.get("forks", 0)):
        if os.fork() == 0:
            HELD.append(b"y" * (item.get("fork_mb", 0) << 20))
            time.sleep(item["sleep"])
            os._exit(0)
    until = time.process_time() + item.get("cpu", 0)
    while time.process_time() < until:
        pass
    time.sleep(item.get("sleep", 0))
    for _ in range(item.get("forks", 0)):
        os.wait()
    while "until" in item and not os.path.exists(item["until"]):
        open(item["until"] + ".awaited", "w").close()
        time.sleep(0.02)
    return {
        "began": began,
        "ended": time.monotonic(),
        "held": len(held),
        "process": os.getpid(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "threads": int(os.environ["OMP_NUM_THREADS"]),
        "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        "share": float(os.environ["TALLYHO_GPU_SHARE"]),
    }


if "TALLYHO_CHANNEL" in os.environ:
    import tallyho

    HELD.append(b"z" * (int(sys.argv[1]) << 20 if sys.argv[1:] else 0))
    tallyho.serve(work)
else:
    with open(os.environ["TALLYHO_RECORD"], "w") as record:
        json.dump(work(json.loads(os.environ["TALLYHO_ITEM"])), record)
