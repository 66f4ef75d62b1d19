"""embedders.py loop|ray: embeds texts.parquet with the example's model, and writes a Parquet table."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import require_only_loopback
from model import Model

BATCH = 64


def loop() -> None:
    table, model = pq.read_table("texts.parquet"), Model()
    texts = table["text"].to_pylist()
    vectors = [row for at in range(0, len(texts), BATCH) for row in model.embed(texts[at : at + BATCH])]
    pq.write_table(table.append_column("embedding", pa.array(vectors)), "loop.parquet")


class Embedder:
    def __init__(self):
        # Ray binds no actor to a core, and the model takes a thread for each that it sees.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        self.model = Model()
        os.sched_setaffinity(0, cores)

    def __call__(self, batch):
        return {**batch, "embedding": self.model.embed(list(batch["text"]))}


def with_ray() -> None:
    from schedulers import start_ray

    shutil.rmtree("ray-out", ignore_errors=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Two actors, and two places for reading and writing.
        ray = start_ray(Path(home), cpus=4)
        texts = ray.data.read_parquet(os.path.abspath("texts.parquet"), override_num_blocks=8)
        pool = ray.data.ActorPoolStrategy(size=2)
        texts.map_batches(Embedder, batch_size=BATCH, compute=pool).write_parquet(os.path.abspath("ray-out"))
        ray.shutdown()
    assert pq.read_table("ray-out").num_rows == pq.read_metadata("texts.parquet").num_rows


if __name__ == "__main__":
    require_only_loopback()
    {"loop": loop, "ray": with_ray}[sys.argv[1]]()
