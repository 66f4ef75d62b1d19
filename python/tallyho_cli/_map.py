"""`map`: a function and its rows, as `tallyho exec --update --resident`."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallyho import _plain

from ._command import Error, binary, error_of, flags, read
from ._function import program
from ._run import Progress, Run

if TYPE_CHECKING:
    import pandas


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
    files = _store(run, function, batch, _manifest(rows, [inputs] if isinstance(inputs, str) else inputs))
    submit = [] if slurm is None else ["submit", *flags(slurm)]
    words = [*submit, "exec", str(files / "rows.json"), *flags({"out": run.path, **_rules(rules), **options})]
    words += ["--update", "--resident", "--quiet", "--", sys.executable, str(files / "function.py")]
    if options.get("dry_run"):
        print(read(*words).decode(errors="replace"), end="")
        return run

    progress = Progress(run, quiet)
    try:
        _execute(words, progress)
        return run._follow(progress, check) if wait else run
    except KeyboardInterrupt:
        progress.finish()
        if slurm is not None:
            subprocess.run([binary(), "cancel", str(run.path)], capture_output=True, check=False)
        raise


def _execute(words: list[str], progress: Progress) -> None:
    """Raises unless the command has got as far as running or submitting the items."""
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
        stderr = said.read()
    if process.returncode not in (0, 1, 3):
        progress.finish()
        error = error_of(process.returncode, stderr)
        if str(error).startswith(("program-changed", "input-changed")):
            raise Error(f"{error}\n  hint: for map, these are redo='stale' and keep_stale=True")
        raise error
    if stderr:
        progress.finish()
        print(stderr, end="", file=sys.stderr)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _rules(rules: Sequence[str] | str | os.PathLike[str]) -> dict[str, object]:
    is_file = isinstance(rules, os.PathLike) or (isinstance(rules, str) and rules.endswith((".yaml", ".yml")))
    return {"rules" if is_file else "rule": rules}


def _manifest(rows: Any, inputs: Sequence[str]) -> bytes:
    if hasattr(rows, "itertuples"):
        table = rows.reset_index() if any(name is not None for name in rows.index.names) else rows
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
        try:
            lines.append(json.dumps({**row, **paths}, default=_field, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(f"row {number} is not JSON: {error}") from None
    return ("[" + ",\n".join(lines) + "]\n").encode()


def _field(value: object) -> object:
    return value.isoformat() if isinstance(value, (datetime.date, datetime.time)) else _plain(value)


def _store(run: Run, function: object, batch: int | None, manifest: bytes) -> Path:
    """Beside the run, where its workers and a later `resume` find them. A function may hold secrets."""
    source, name, pickled = program(function, batch)
    folder = Path(f"{run.path}.map")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file, content in ((name, pickled), ("function.py", source.encode()), ("rows.json", manifest)):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as unfinished:
            unfinished.write(content)
        os.replace(unfinished.name, folder / file)
    for earlier in folder.glob("*.pickle"):
        if earlier.name != name:
            earlier.unlink()
    return folder
