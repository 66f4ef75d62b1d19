"""A run folder, as the commands `status` and `records` show it."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._command import Error, flags, read

if TYPE_CHECKING:
    import pandas

LIVE = ("queued", "running", "silent")


class Failed(Error):
    """The `run` has failed items or audit problems, or has stopped short."""

    __module__ = "tallyho"

    def __init__(self, message: str, run: Run):
        super().__init__(message, run)
        self.run = run

    def __str__(self) -> str:
        return str(self.args[0])


class Run:
    """Any run, whoever has started it, and whether or not it has ended."""

    __module__ = "tallyho"

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser().resolve()

    def __repr__(self) -> str:
        return f"tallyho.Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """What `tallyho status --json` says now: `status`, `state`, `counts`, `problems` and more."""
        summary: dict[str, Any] = json.loads(read("status", "--json", str(self.path)))
        return summary

    def records(
        self, *, passed: bool = False, failed: bool = False, problems: bool = False
    ) -> list[dict[str, Any]]:
        """The outcome of each finished item, with its `id`, `item`, `status`, `record` and `error`."""
        chosen = flags({"passed": passed, "failed": failed, "problems": problems})
        return [json.loads(line) for line in read("records", *chosen, str(self.path)).splitlines()]

    def to_pandas(
        self, *, passed: bool = False, failed: bool = False, problems: bool = False
    ) -> pandas.DataFrame:
        """The same as a table, with dotted columns such as `item.text` and `record.norm`."""
        import pandas

        rows = [dict(_flat(each)) for each in self.records(passed=passed, failed=failed, problems=problems)]
        table = pandas.DataFrame(rows)
        # A gap turns a column of integers into floats, which would round a seed or a catalogue's id.
        for name in table.select_dtypes("float"):
            values = [row.get(name) for row in rows]
            if any(isinstance(value, int) and abs(value) > 2**53 for value in values):
                table[name] = pandas.Series(values, dtype=object)
        return table

    def wait(self, *, check: bool = True, quiet: bool = False) -> Run:
        """Shows progress until the run ends. With `check`, it then raises `Failed` unless all is well."""
        return self._follow(Progress(self, quiet), check)

    def _follow(self, progress: Progress, check: bool) -> Run:
        while (summary := progress.show())["state"] in LIVE:
            time.sleep(progress.pause)
        progress.finish()
        if check and not _is_well(summary):
            raise Failed(self._explain(summary), self)
        return self

    def _explain(self, summary: dict[str, Any]) -> str:
        lines = [f"{self.path}: {_tally(summary)}"]
        if summary["status"] == "incomplete":
            lines.append(f"it is incomplete: {summary['stop_detail'] or summary['state_detail']}")
        for problem in summary["problems"][:5]:
            item = "the run" if problem["item"] is None else f"item {problem['item']}"
            lines.append(f"{item}: {problem['message']}")
        failures = [outcome for outcome in self.records(failed=True) if not outcome.get("waiver")]
        for outcome in failures[:1]:
            lines.append(f"item {outcome['id']} failed: {outcome['error']['message']}")
            lines.append(
                "hint: redo='failed' tries failed items again, and redo='stale' all after a change of the function"
            )
        return _printable("\n".join(lines))


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _is_well(summary: dict[str, Any]) -> bool:
    """A trial with a limit is meant to be incomplete."""
    is_flawless = not summary["counts"]["failed"] and not summary["problem_counts"]
    return bool(summary["status"] == "passed" or (summary["stop_reason"] == "limit" and is_flawless))


def _tally(summary: dict[str, Any]) -> str:
    counts, problems = summary["counts"], sum(summary["problem_counts"].values())
    done = f"{counts['total'] - counts['pending']:,}/{counts['total']:,} done"
    return f"{done}, {counts['failed']:,} failed, {problems:,} audit problem{'' if problems == 1 else 's'}"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


class Progress:
    """One line that is redrawn on a terminal or in a notebook. Elsewhere lines come ever more rarely."""

    def __init__(self, run: Run, quiet: bool):
        self.pause = 0.5
        self._run, self._is_quiet = run, quiet
        self._redraws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._began, self._due, self._line = time.monotonic(), 2.0, ""

    def show(self) -> dict[str, Any]:
        """Gives the summary that it has shown."""
        asked = time.monotonic()
        summary = self._run.summary
        # Asking about a large run takes a while, and asking about a queued one troubles Slurm.
        self.pause = max(0.5, 10 * (time.monotonic() - asked))
        if summary["state"] == "queued":
            self.pause = max(self.pause, min(10, (asked - self._began) / 4))
        line = f"{summary['state']}: {_tally(summary)}"
        if summary["left_sec"] is not None:
            line += f", {summary['items_per_sec']:.3g} items/s, {summary['left_sec']:.0f} s left"
        width, self._line, elapsed = len(self._line), line, asked - self._began
        if self._redraws:
            self._print(f"\r{line:{width}}")
        elif elapsed >= self._due and summary["state"] in LIVE:
            self._print(f"{line}\n")
            self._due = elapsed + min(elapsed, 120)
        return summary

    def finish(self) -> None:
        """Leaves the last line standing."""
        if self._line:
            self._print("\n" if self._redraws else f"{self._line}\n")
        self._line = ""

    def _print(self, text: str) -> None:
        if not self._is_quiet:
            print(text, end="", file=sys.stderr, flush=True)
