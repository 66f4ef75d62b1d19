"""How busy one coordinator keeps many agents. Agents and TCP links are real; a script stands in for Slurm."""

import os
import shutil
from datetime import datetime

from harness import Bench

AGENTS = 256
ITEMS_EACH = 50
# All agents share two cores, which the shorter sleeps saturate.
SLEEPS = (2, 0.5)

SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do
    [[ $1 == --nodelist=* ]] && nodes=${1#*=}
    shift
done
for node in ${nodes//,/ }; do
    SLURMD_NODENAME=$node "$@" &
done
wait
"""


def measure(bench: Bench) -> None:
    for name, script in (("srun", SRUN), ("scontrol", "#!/bin/sh\nexit 1\n")):
        (bench.scratch / name).write_text(script)
        (bench.scratch / name).chmod(0o755)
    allocation = {
        "PATH": f"{bench.scratch}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NODELIST": f"n[1-{AGENTS}]",
        "SLURM_JOB_CPUS_PER_NODE": f"1(x{AGENTS})",
    }
    for sleep in SLEEPS:
        measure_sleeps(bench, allocation, sleep)


def measure_sleeps(bench: Bench, allocation: dict[str, str], sleep: float) -> None:
    items = ITEMS_EACH * AGENTS
    shutil.rmtree(bench.scratch / "run", ignore_errors=True)
    print(f"\n{items:,} sleeps of {sleep} s on {AGENTS} agents, over loopback", flush=True)
    work = ("exec", "--range", f"1..{items}", "--out", "run", "--device", "cpu", "--", "sleep", str(sleep))
    whole = bench.run(bench.binary, *work, env=allocation).seconds
    bench.check_passed(items)

    # All ran on this machine, so their clocks agree.
    records = bench.records()
    starts = [datetime.fromisoformat(record["started_at"]).timestamp() for record in records]
    span = max(start + record["wall_sec"] for start, record in zip(starts, records, strict=True)) - min(
        starts
    )
    bench.target("agents that worked", [len({record["worker"] for record in records})], "", at_least=AGENTS)
    bench.target(
        "asleep, from the first start to the last end",
        [100 * items * sleep / AGENTS / span],
        "%",
        at_least=95,
    )
    bench.target("joining and leaving", [whole - span], "s")
