"""schedulers.py ray|parsl|hyperqueue noop|spawn ITEMS: prints the seconds that 2 warm workers take.

Starting the cluster, a first batch and shutting down are left out of the time.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from harness import require_only_loopback

WORKERS = 2
Batch = Callable[[int], None]


def noop() -> None:
    pass


def spawn() -> None:
    import subprocess  # Parsl sends a function without its globals.

    subprocess.run(["/bin/true"], check=True)


def start_ray(home: Path, cpus: int) -> ModuleType:
    # Without these, Ray queries cloud metadata addresses, and probes the route to a public one.
    (home / "ray_bootstrap_config.yaml").touch()
    os.environ.update(HOME=str(home), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ray

    ray.init(num_cpus=cpus, num_gpus=0, include_dashboard=False, log_to_driver=False, _temp_dir=str(home))
    return ray


@contextmanager
def with_ray(work: Callable[[], None], home: Path) -> Iterator[Batch]:
    ray = start_ray(home, WORKERS)
    task = ray.remote(work)

    def batch(items: int) -> None:
        ray.get([task.remote() for _ in range(items)])

    yield batch
    ray.shutdown()


@contextmanager
def with_parsl(work: Callable[[], None], home: Path) -> Iterator[Batch]:
    import parsl

    # Without an address, Parsl asks an outside service for one.
    executor = parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=WORKERS)
    config = parsl.Config(executors=[executor], run_dir=str(home), initialize_logging=False, usage_tracking=0)
    task = parsl.python_app(work)

    def batch(items: int) -> None:
        for future in [task() for _ in range(items)]:
            future.result()

    with parsl.load(config):
        yield batch


@contextmanager
def with_hyperqueue(work: Callable[[], None], home: Path) -> Iterator[Batch]:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    if work is not spawn:
        sys.exit("error: HyperQueue starts a process for every task")
    with LocalCluster(str(home), WorkerConfig(cores=WORKERS)) as cluster:
        client = cluster.client()
        submitted: list[object] = []

        def batch(items: int) -> None:
            job = Job()
            for _ in range(items):
                job.program(["/bin/true"], stdout=None, stderr=None)
            # Its client looks only once a second, so a last task marks the end.
            done = home / f"done-{len(submitted)}"
            job.program(["touch", str(done)], stdout=None, stderr=None, priority=-1)
            submitted.append(client.submit(job))
            while not done.exists():
                time.sleep(0.01)

        yield batch
        client.wait_for_jobs(submitted)


def main(peer: str, work: str, items: str) -> None:
    require_only_loopback()
    start = {"ray": with_ray, "parsl": with_parsl, "hyperqueue": with_hyperqueue}[peer]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["HOME"] = home
        with start({"noop": noop, "spawn": spawn}[work], Path(home)) as batch:
            batch(100)
            started = time.perf_counter()
            batch(int(items))
            seconds = time.perf_counter() - started
    print(f"\n{seconds}")


if __name__ == "__main__":
    main(*sys.argv[1:])
