"""Finds the command, turns keywords into its flags, and runs it."""

from __future__ import annotations

import datetime
import functools
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from importlib import metadata


class Error(Exception):
    """tallyho refused what it was asked, or could not do it."""

    __module__ = "tallyho"


@functools.lru_cache(maxsize=None)
def binary() -> str:
    """The one that was installed with this package, as a notebook's PATH often lacks it."""
    files = [file for found in metadata.distributions(name="tallyho-cli") for file in found.files or ()]
    own = [os.path.dirname(str(file.locate())) for file in files if file.name == "tallyho"]
    found = shutil.which("tallyho", path=os.pathsep.join([*own, *os.get_exec_path()]))
    if found is None:
        raise Error("the command tallyho is neither installed with this package nor on PATH")
    return os.path.abspath(found)


def flags(keywords: Mapping[str, object]) -> list[str]:
    """`item_timeout="5m"` becomes `--item-timeout=5m`. True is a bare flag, and a list or a dict repeats it."""
    return [word for name, value in keywords.items() for word in _spell(f"--{name.replace('_', '-')}", value)]


def _spell(flag: str, value: object) -> Iterator[str]:
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={each}" for key, each in value.items())
    elif isinstance(value, (list, tuple)):
        yield from (word for each in value for word in _spell(flag, each))
    elif isinstance(value, datetime.timedelta):
        yield f"{flag}={round(value.total_seconds() * 1000)}ms"
    elif value is not None and value is not False:
        yield f"{flag}={value}"


def read(*words: str) -> bytes:
    """What a command prints. It must succeed."""
    done = subprocess.run([binary(), *words], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        raise error_of(done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout


def error_of(status: int, stderr: str) -> Error:
    """Less the warnings before it, and the usage that follows a mistaken flag."""
    message = ("\n" + stderr).split("\nerror: ", 1)[-1].split("\nUsage: ")[0].strip()
    return Error(message or f"tallyho ended with the status {status}")
