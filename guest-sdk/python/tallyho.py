"""Makes a Python function a resident program for `tallyho exec --resident`.

    import tallyho

    model = load_model()  # Once for each worker.

    def classify(item: tallyho.Item) -> dict[str, float]:
        return {"score": model(item["image"])}

    tallyho.serve(classify)

With `tallyho.serve(function, batch=64)`, the function takes a list of items and returns a list of records.

tallyho puts this file on the program's path, so there is nothing to install. It needs Python 3.8.
Where the package tallyho-cli is installed, this module also has `map` and `Run`.
"""

from __future__ import annotations

import contextlib
import json
import operator
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, overload

__all__ = ["Item", "serve"]

if TYPE_CHECKING:
    from tallyho_cli import Error, Failed, Run, map

    __all__ += ["Error", "Failed", "Run", "map"]

    # Python 3.8 cannot subscript dict when it runs.
    _Fields = dict[str, Any]
else:
    _Fields = dict

    def __getattr__(name: str) -> object:
        """A worker has this one file, and seldom needs the rest."""
        if name not in ("Error", "Failed", "Run", "map"):
            raise AttributeError(f"module 'tallyho' has no attribute {name!r}")
        import tallyho_cli

        return getattr(tallyho_cli, name)


# The CUDA errors after which a process can never use its GPU again, by the words that libraries print.
_STICKY_ERRORS = {
    214: "uncorrectable ecc error",
    700: "illegal memory access",
    702: "launch timed out",
    710: "device-side assert",
    714: "hardware stack error",
    715: "illegal instruction was encountered",
    716: "misaligned address",
    717: "operation not supported on global/shared address space",
    718: "invalid program counter",
    719: "unspecified launch failure",
}
_ERROR_LIMIT = 6000


class Item(_Fields):
    """An item's fields, as a dict, with its `id`, the number of this `attempt`, and its folders."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        id: str = "1",
        out: str | Path = ".",
        attempt: int = 1,
        state: str | Path = ".",
    ):
        super().__init__(fields)
        self.id = id
        self.attempt = attempt
        self._out = out
        self._state = state
        self._timings: dict[str, float] = {}

    @property
    def out(self) -> Path:
        """An empty folder, which becomes the item's outputs if it succeeds."""
        return _folder(self._out)

    @property
    def state(self) -> Path:
        """A folder for checkpoints, which holds what the item's earlier attempts left there."""
        return _folder(self._state)

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Adds the time spent in a `with` block to the outcome's `timings_sec`."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self._timings[phase] = self._timings.get(phase, 0.0) + time.perf_counter() - start


def _folder(path: str | Path) -> Path:
    """Makes it only when it is asked for, since that takes longer than a short item does."""
    if not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)
    return Path(path)


class _Stopped(BaseException):
    """Unwinds the running item at SIGTERM."""


@overload
def serve(function: Callable[[Item], object], *, batch: None = None) -> None: ...
@overload
def serve(function: Callable[[list[Item]], object], *, batch: int) -> None: ...
def serve(function: Callable[[Any], object], *, batch: int | None = None) -> None:
    """Calls `function` for each item of this worker, and returns when the run ends or is stopped.

    It returns the item's record: a dict, a dataclass or None. An exception fails only that item.

    With `batch`, it is given a list of at most so many items, and returns their records in the same order.
    An exception in the place of a record fails that item. If it raises one, the batch is split and tried again.
    """
    # Taken from the environment, so that no child can mistake the channel for its own.
    channel = os.environ.pop("TALLYHO_CHANNEL", None)
    if channel is None:
        raise RuntimeError(
            "tallyho.serve() has no channel: start this program with `tallyho exec --resident`, "
            'and call serve() once, under `if __name__ == "__main__":`\n'
            "hint: `tallyho debug DIR ID` runs it for one item of a run on this terminal, where breakpoint() works"
        )
    home = os.getcwd()
    with contextlib.suppress(_Stopped), _unwinding_at_sigterm():
        _serve(function, None if batch is None else operator.index(batch), channel, home)
    os.chdir(home)


def _serve(function: Callable[[Any], object], batch: int | None, channel: str, home: str) -> None:
    with open(Path(channel, "items"), "rb") as items, open(Path(channel, "replies"), "wb") as replies:
        replies.write(_encode({"protocol": 1, "makes_folders": True, "batch": batch}).encode() + b"\n")
        replies.flush()
        for line in items:
            request = json.loads(line.decode())
            if batch is None:
                reply = _answer(function, _item(request))
            else:
                reply = _answer_batch(function, [_item(each) for each in request["batch"]])
            os.chdir(home)
            _flush_output()
            replies.write(reply.encode(errors="replace") + b"\n")
            replies.flush()


def _item(request: Mapping[str, Any]) -> Item:
    return Item(request["item"], request["id"], request["out"], request["attempt"], request["state"])


@contextlib.contextmanager
def _unwinding_at_sigterm() -> Iterator[None]:
    """Lets the program close its files when it is stopped, unless it handles the signal itself."""
    server, serving = os.getpid(), True

    def stop(number: int, _frame: object) -> None:
        nonlocal serving
        if os.getpid() != server:  # A forked helper, which a pool is terminating.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        elif serving:  # The signal often comes twice, and must not cut the closing short.
            serving = False
            raise _Stopped

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # Only the main thread can have handlers.
            signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        serving = False


def _answer(function: Callable[[Item], object], item: Item) -> str:
    reply: dict[str, object] = {"id": item.id, "timings_sec": item._timings}
    try:
        record = function(item)
        if not isinstance(record, BaseException):
            return _encode({**reply, "record": record})
        return _encode({**reply, **_failure(record, record.__traceback__)})
    except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever it raises fails only this item)
        return _encode({**reply, **_failure(error, error.__traceback__ and error.__traceback__.tb_next)})


def _answer_batch(function: Callable[[list[Item]], Any], items: list[Item]) -> str:
    """A line for each item, or one for the failure of them all."""
    try:
        given = list(items)
        records = _records(function(given), items, given)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (tallyho finds the item that is to blame)
        return _encode(_failure(error, error.__traceback__ and error.__traceback__.tb_next))
    return "\n".join(_answer(lambda item: records[item.id], item) for item in items)


def _records(result: Any, items: list[Item], given: list[Item]) -> dict[str, object]:
    """By their items' ids."""
    if isinstance(result, (Mapping, str, bytes)):
        raise TypeError(
            f"the function returned a {type(result).__name__}, not a list with a record for each item"
        )
    if hasattr(result, "itertuples"):
        result = result.to_dict("records")
    records = [None] * len(items) if result is None else list(result)
    if len(records) != len(items):
        raise ValueError(f"the function was given {len(items)} items, and returned {len(records)} records")
    if len(given) == len(items) and any(given[at] is not item for at, item in enumerate(items)):
        raise ValueError(
            "the function reordered its list, so it is unclear which record is whose; use sorted()"
        )
    return {item.id: records[at] for at, item in enumerate(items)}


def _failure(error: BaseException, frames: TracebackType | None) -> dict[str, object]:
    trace = "".join(traceback.format_exception(type(error), error, frames))
    print(trace, end="", file=sys.stderr)
    # The first line is what a summary shows, and the end of a traceback is what matters in it.
    headline = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    message = f"{headline}\n{trace.rstrip()[-_ERROR_LIMIT:]}"
    return {"error": message, "device_fault": _gpu_is_poisoned(error)}


def _plain(value: Any) -> object:
    """What stands in JSON for a path, a date, a dataclass, or an array or scalar of NumPy, PyTorch and their like."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses  # It is slow to load, and most programs never need it.

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if (
        getattr(getattr(value, "dtype", None), "kind", None) == "M"
    ):  # NumPy's dates, which would become counts.
        return value.astype(str).tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"the record holds a value of type {type(value).__name__}, which JSON cannot express")


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def _flush_output() -> None:
    """Makes what an item printed land in that item's part of the log."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue  # The program has closed or replaced it.


def _gpu_is_poisoned(error: BaseException) -> bool:
    """Goes by the error's words, and then asks the driver, if some library has loaded it."""
    words = str(error).lower()
    if "cuda" in f"{type(error).__name__.lower()} {words}" and any(
        s in words for s in _STICKY_ERRORS.values()
    ):
        return True
    try:
        import ctypes

        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD).cuCtxSynchronize() in _STICKY_ERRORS
    except (ImportError, OSError, AttributeError):
        return False
