"""Takes eight items at a time. An item's id says what it does to its batch."""

import os
import signal
import time

import tallyho


def one(item, size):
    (item.out / "id").write_text(item.id)
    if item.id == "raise":
        raise ValueError("a bad apple")
    if item.id == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if item.id == "hang":
        time.sleep(1000)
    special = {"own": KeyError("only this one"), "large": {"text": "x" * 2_000_000}}
    return special.get(item.id, {"id": item.id, "size": size})


def many(items):
    print("a batch of", len(items))
    return [one(item, len(items)) for item in items if item.id != "dropped"]


tallyho.serve(many, batch=8)
