"""The folder beside a run in which `map` keeps the function and the rows, for its workers and a later `resume`."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from ._command import Error
from ._function import program
from ._run import LIVE, Run


class Folder:
    def __init__(self, run: Run):
        self._run, self._path = run, Path(f"{run.path}.map")
        self.program, self.manifest = self._path / "function.py", self._path / "rows.json"
        self._earlier = {file: file.read_bytes() for file in (self.program, self.manifest) if file.exists()}

    def store(self, function: object, batch: int | None, manifest: bytes) -> None:
        source, name, pickled = program(function, batch)
        if self._earlier.get(self.program, source.encode()) != source.encode() and self._is_in_use():
            raise Error(
                f"{self._run.path} is still at work with another function\n"
                "hint: wait for it with tallyho.Run(out).wait(), or stop it with `tallyho cancel`"
            )
        # A function may hold secrets.
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._write(self._path / name, pickled)
        self._write(self.program, source.encode())
        self._write(self.manifest, manifest)

    def restore(self) -> None:
        """After a call that has started nothing: the run's own function may be nowhere else by now."""
        for file in (self.program, self.manifest):
            if file in self._earlier:
                self._write(file, self._earlier[file])
            else:
                file.unlink()

    def tidy(self) -> None:
        source = self.program.read_text(encoding="utf-8") if self.program.exists() else ""
        for pickled in self._path.glob("[0-9a-f]" * 64 + ".pickle"):
            if pickled.stem not in source:
                pickled.unlink()
        with contextlib.suppress(OSError):  # Unless it is empty.
            self._path.rmdir()

    def _is_in_use(self) -> bool:
        return (self._run.path / "run.json").exists() and self._run.summary["state"] in LIVE

    def _write(self, file: Path, content: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self._path, delete=False) as unfinished:
            unfinished.write(content)
        os.replace(unfinished.name, file)
