"""The second stage: the topic that is nearest to each item's `embedding`, which the first stage's record gives."""

import tallyho
from model import Model

TOPICS = ["cooking", "astronomy", "football", "software"]
vectors = Model().embed(TOPICS)


def nearest(item: tallyho.Item) -> dict[str, object]:
    similarities = vectors @ item["embedding"]
    return {"topic": TOPICS[similarities.argmax()], "similarity": similarities.max()}


tallyho.serve(nearest)
