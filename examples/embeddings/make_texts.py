"""Writes texts.parquet, a table of made-up reviews. A larger --count keeps the earlier rows."""

import argparse
import random

import pyarrow as pa
import pyarrow.parquet as pq

THINGS = {
    "cooking": [
        "baking sourdough bread",
        "a recipe for lentil soup",
        "frying onions in butter",
        "roasting a duck",
    ],
    "astronomy": [
        "the rings of Saturn",
        "a telescope for faint galaxies",
        "a comet's orbit",
        "how stars are born",
    ],
    "football": [
        "a penalty in the cup final",
        "the goalkeeper's save",
        "the offside rule",
        "a striker's goals",
    ],
    "software": [
        "debugging a compiler",
        "writing unit tests",
        "a database program",
        "installing an application",
    ],
}
OPENINGS = [
    "I read this for its chapter on",
    "A friend lent me this book about",
    "Most of the pages are about",
]
VERDICTS = [
    "It was far too long, and I gave up before the end.",
    "The pictures are good, though the text repeats itself.",
    "It was clear enough for a beginner like me.",
    "I have gone back to it several times since.",
    "I finished it in one evening and ordered a second copy as a present.",
]


def review(number: int, is_edited: bool) -> dict[str, object]:
    chance = random.Random(number)
    subject, stars = chance.choice(list(THINGS)), chance.randint(1, 5)
    first, second = chance.sample(THINGS[subject], 2)
    text = f"{chance.choice(OPENINGS)} {first} and {second}. {VERDICTS[stars - 1]}"
    text += " Edit: the new edition is better." if is_edited else ""
    return {"id": f"review-{number}", "text": text, "stars": stars, "subject": subject}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=5000, help="how many rows (default: 5000)")
parser.add_argument("--edit", type=int, default=0, help="how many of the first rows are edited")
arguments = parser.parse_args()
rows = [review(number, number <= arguments.edit) for number in range(1, arguments.count + 1)]
pq.write_table(pa.Table.from_pylist(rows), "texts.parquet")
