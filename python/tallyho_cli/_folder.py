"""The folder beside a run in which `map` keeps the function and the rows, for its workers and a later `resume`."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from ._function import program


class Folder:
    def __init__(self, run: Path):
        self._path = Path(f"{run}.map")
        self.program, self.manifest = self._path / "function.py", self._path / "rows.json"
        self._earlier = {file: file.read_bytes() for file in (self.program, self.manifest) if file.exists()}

    def store(self, function: object, batch: int | None, manifest: bytes) -> None:
        source, name, pickled = program(function, batch)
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

    def _write(self, file: Path, content: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self._path, delete=False) as unfinished:
            unfinished.write(content)
        os.replace(unfinished.name, file)
