"""`map`: a function and its rows, as `tallyho exec --update --resident`."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tallyho import _plain

from ._command import Error, binary, error_of, flags, read
from ._folder import Folder
from ._run import Progress, Run

if TYPE_CHECKING:
    import pandas

# Exit codes.
_WORKED, _REFUSED = (0, 1, 3), 2


def map(
    function: Callable[..., object],
    rows: Iterable[Mapping[str, Any]] | pandas.DataFrame,
    *,
    out: str | os.PathLike[str],
    batch: int | None = None,
    rules: Sequence[str] | str | os.PathLike[str] = (),
    slurm: Mapping[str, object] | None = None,
    wait: bool = True,
    check: bool = True,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Calls `function` for each of the `rows` in worker processes. Called again, it does only what is new.

    The function is given a `tallyho.Item`, or with `batch` a list of them, as by `tallyho.serve`. A class is
    instantiated once in each worker, and its instance is called.

    `rules` are expressions, or the path of a YAML file. Other keywords are the flags of `tallyho exec`, and `slurm`
    has those of `tallyho submit`. With `wait=False` it returns once Slurm has the job. With `check`, it raises
    `Failed` unless all is well.
    """
    if "TALLYHO_CHANNEL" in os.environ:
        raise Error(
            'a worker has imported a module that calls tallyho.map: put that under `if __name__ == "__main__":`'
        )
    if not callable(function):
        raise TypeError(f"the function comes first, and a {type(function).__name__} cannot be called")
    if not wait and slurm is None:
        raise ValueError("wait=False needs slurm=, as a run on this machine lasts only as long as the call")
    run, inputs = Run(out), options.get("input") or []
    folder = Folder(run)
    words = ["exec", str(folder.manifest), *flags({"out": run.path, **_rules(rules), **options})]
    words += ["--update", "--resident", "--quiet", "--", sys.executable, str(folder.program)]
    folder.store(function, batch, _manifest(rows, [inputs] if isinstance(inputs, str) else inputs))

    progress = Progress(run, quiet)
    try:
        if slurm is not None and (slurm.get("dependency") or not _has_nothing_to_do(run, words)):
            words = ["submit", *flags(slurm), *words]
        if options.get("dry_run"):
            try:
                print(read(*words).decode(errors="replace"), end="")
            finally:
                folder.restore()
            return run
        status, said = _execute(words, progress)
        if status == _REFUSED:
            folder.restore()
            raise _refusal(said)
        if status not in _WORKED:
            raise error_of(status, said)
        if said:
            progress.finish()
            print(said, end="", file=sys.stderr)
        return run._follow(progress, check) if wait else run
    except KeyboardInterrupt:
        if slurm is not None:
            subprocess.run([binary(), "cancel", str(run.path)], capture_output=True, check=False)
        raise
    finally:
        progress.finish()
        folder.tidy()


def _has_nothing_to_do(run: Run, words: list[str]) -> bool:
    """Then it need not wait in a queue."""
    with contextlib.suppress(Error):  # There is no run yet, or `submit` will say what is wrong.
        if run.summary["state"] == "finished":
            plan = json.loads(read(words[0], "--dry-run", "--json", *words[1:]))
            return not plan["items"]
    return False


def _execute(words: list[str], progress: Progress) -> tuple[int, str]:
    """Gives the command's exit status and its stderr."""
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        nothing = subprocess.DEVNULL
        process = subprocess.Popen([binary(), *words], stdin=nothing, stdout=nothing, stderr=said)
        try:
            while not _ends_within(process, progress.pause):
                with contextlib.suppress(Error):  # The run folder may not be there yet.
                    progress.show()
        finally:
            # At SIGTERM, it gives running items their grace time, and leaves a run that can go on.
            process.terminate()
            process.wait()
        said.seek(0)
        return process.returncode, said.read()


def _refusal(said: str) -> Error:
    """The command's advice would redo the items with the function that the run had."""
    advice = "hint: run them again with redo='stale', or accept them with keep_stale=True"
    said = re.sub(r"\S*\.map/function\.py", "the function", said)
    return error_of(_REFUSED, re.sub(r"hint: .* --redo stale.*", advice, said))


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _rules(rules: Sequence[str] | str | os.PathLike[str]) -> dict[str, object]:
    is_file = isinstance(rules, os.PathLike) or (isinstance(rules, str) and rules.endswith((".yaml", ".yml")))
    return {"rules" if is_file else "rule": rules}


def _manifest(rows: Any, inputs: Sequence[str]) -> bytes:
    if hasattr(rows, "itertuples"):
        table = rows.reset_index([name for name in rows.index.names if name not in (None, *rows.columns)])
        if not table.columns.is_unique:
            raise ValueError(
                f"the table has several columns named {table.columns[table.columns.duplicated()][0]!r}"
            )
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
    lines = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"row {number} is a {type(row).__name__}, not a dict: write [{{'x': x}} for x in …]"
            )
        # The manifest lies elsewhere, and the user's paths start here.
        paths = {field: os.path.abspath(row[field]) for field in inputs if row.get(field)}
        gaps = {field: None for field, value in row.items() if isinstance(value, float) and math.isnan(value)}
        try:
            lines.append(json.dumps({**row, **paths, **gaps}, default=_plain, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(f"row {number} is not JSON: {error}") from None
    if not lines:
        raise ValueError("there are no rows")
    return ("[" + ",\n".join(lines) + "]\n").encode()
