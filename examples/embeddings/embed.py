"""The first stage: an embedding for the field `text` of each item, 64 at a time."""

import tallyho
from model import Model

model = Model()


def embed(items: list[tallyho.Item]) -> list[dict[str, object]]:
    return [{"embedding": vector} for vector in model.embed([item["text"] for item in items])]


tallyho.serve(embed, batch=64)
