"""The first stage of examples/embeddings, beside a plain loop and Ray Data with the same model and batch size."""

import shutil
import sys
from pathlib import Path

from harness import Bench, Finished

TEXTS = 5000
HERE = Path(__file__).parent


def measure(bench: Bench) -> None:
    shutil.copytree(HERE / "../../examples/embeddings", bench.scratch, dirs_exist_ok=True)
    bench.run(sys.executable, "make_texts.py", "--count", TEXTS)
    rule = ("--rule", "size(record.embedding) == 384")
    bench.run(bench.binary, "exec", "--range", "1..1", "--out", "warm", *rule, "--", "true", exits=1)
    cpu: dict[str, list[float]] = {"tallyho": [], "loop": []}

    def timed(name: str, *commands: Finished) -> float:
        cpu[name].append(sum(command.cpu_seconds for command in commands))
        return sum(command.seconds for command in commands)

    def ours(cores: int) -> tuple[Finished, Finished]:
        work = ("texts.parquet", *rule, "--resident", "--", sys.executable, "embed.py")
        export = ("sh", "-c", '"$0" records run --format parquet > ours.parquet', bench.binary)
        return bench.tallyho("exec", *work, items=TEXTS, cores=cores), bench.run(*export, cores=cores)

    def peer(name: str, cores: int) -> Finished:
        script, paths = HERE / "peers/embedders.py", f"{HERE}:{bench.scratch}"
        return bench.run(sys.executable, "-B", script, name, cores=cores, env={"PYTHONPATH": paths})

    bench.race(
        f"{TEXTS:,} texts from Parquet to Parquet, 64 at a time, on one core (whole commands)",
        {
            "tallyho, with a rule": lambda: timed("tallyho", *ours(1)),
            "plain loop": lambda: timed("loop", peer("loop", 1)),
        },
    )
    ratios = [own / plain for own, plain in zip(cpu["tallyho"], cpu["loop"], strict=True)]
    bench.target("CPU time over the plain loop's", ratios, "times", at_most=1.1)
    seconds = bench.race(
        "The same on two cores",
        {
            "tallyho, with a rule": lambda: sum(command.seconds for command in ours(2)),
            "Ray Data": lambda: peer("ray", 2).seconds,
        },
    )
    bench.speedup("against Ray Data", seconds["tallyho, with a rule"], seconds["Ray Data"])
