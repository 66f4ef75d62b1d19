"""What a validator in Python is written against. `tallyho build` turns `validator.py` into a component.

    from tallyho_checks import Findings, Outcome

    def check(outcome: Outcome, findings: Findings) -> None:
        chi2 = outcome.number("chi2")
        if chi2 is not None and chi2 > outcome.param("max_chi2", 2.0):
            findings.error("poor-fit", f"chi2 is {chi2:.2f}")

To judge the run as a whole, it defines `check_run(outcomes: Outcomes, findings: RunFindings)` too, or only.

`validator.py` may also set `RECORD_SCHEMA` to a JSON Schema, as a dict. Import modules at the top of the
file: the sandbox has no files to import from later. NumPy does not load there, so the host reads arrays.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar, cast

__all__ = [
    "Array",
    "File",
    "FileError",
    "Finding",
    "Findings",
    "Outcome",
    "Outcomes",
    "RunFindings",
    "Statistics",
]

_T = TypeVar("_T")
_CHUNK = 1 << 20


class FileError(OSError):
    """A file is missing, or does not hold what was asked for."""


def _interface(name: str) -> Any:
    try:
        return importlib.import_module(f"wit_world.imports.{name}")
    except ModuleNotFoundError:
        raise RuntimeError("files can be read only in the sandbox: run `tallyho test`") from None


def _call(interface: str, function: str, *arguments: object) -> Any:
    call = getattr(_interface(interface), function)
    try:
        return call(*arguments)
    except importlib.import_module("componentize_py_types").Err as error:
        raise FileError(error.value) from None


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Counts of an array's values. The rest is over the finite ones, and NaN when there are none."""

    finite: int
    nan: int
    infinite: int
    min: float
    max: float
    mean: float
    std: float


class Array:
    """An array in a FITS, NPY or NPZ file. It stays with the host, so its size does not matter."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.shape: tuple[int, ...] = tuple(handle.shape)

    def statistics(self) -> Statistics:
        return Statistics(**dataclasses.asdict(_call("arrays", "statistics", self._handle)))

    def quantiles(self, *fractions: float) -> list[float]:
        """The values below which these fractions of the finite values lie: 0.5 gives the median."""
        return list(_call("arrays", "quantiles", self._handle, [float(part) for part in fractions]))

    def values(self, start: int = 0, count: int | None = None) -> list[float]:
        """`count` values from `start` on, in row-major order; by default, all. Those of 64-bit integers are ints."""
        count = math.prod(self.shape) - start if count is None else count
        if self._handle.element.name == "INT64":
            return list(_call("arrays", "read_integers", self._handle, start, count))
        if self._handle.element.name == "UINT64":
            return [bits % 2**64 for bits in _call("arrays", "read_integers", self._handle, start, count)]
        return list(_call("arrays", "read_floats", self._handle, start, count))


class File:
    """An output or a declared input of the item. Each method raises `FileError` if it cannot read it."""

    def __init__(self, kind: str, name: str) -> None:
        self._kind = kind
        self.name = name

    def _source(self) -> object:
        return getattr(_interface("files"), f"Source_{self._kind}")(self.name)

    def size(self) -> int:
        """In bytes."""
        return int(_call("files", "size", self._source()))

    def read_bytes(self) -> bytes:
        content = bytearray()
        while chunk := _call("files", "read", self._source(), len(content), _CHUNK):
            content += chunk
        return bytes(content)

    def read_text(self) -> str:
        """Bytes that are not UTF-8 become U+FFFD. A byte order mark is left out."""
        return self.read_bytes().decode(errors="replace").removeprefix("\ufeff")

    def array(self, part: int | str | None = None) -> Array:
        """The file's first array, or the HDU or NPZ member with this index or name."""
        arrays = _interface("arrays")
        if part is None:
            selector = arrays.Selector_First()
        else:
            selector = arrays.Selector_Name(part) if isinstance(part, str) else arrays.Selector_Index(part)
        return Array(_call("arrays", "open", self._source(), selector))


class Outcome:
    """What became of one item. Failed items are judged too, and their `record` may be empty."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        """`fields` is a line of `tallyho records`, or as much of one as a unit test needs."""
        self.fields = fields
        self.id: str = fields.get("id", "")
        self.succeeded: bool = fields.get("status", "succeeded") == "succeeded"
        self.item: dict[str, Any] = fields.get("item") or {}
        self.record: dict[str, Any] = fields.get("record") or {}
        self.options: dict[str, Any] = fields.get("options") or {}

    @property
    def outputs(self) -> list[str]:
        """The names of the files that the item wrote. One declared with `--output` goes by its path."""
        paths: list[str] = [artifact["path"] for artifact in self.fields.get("artifacts", [])]
        return [path.split("/", 2)[2] if path.startswith("outputs/") else path for path in paths]

    def number(self, *keys: str) -> float | None:
        """The number at `record[key][key]...`, or None if there is none. NaN arrives as None too."""
        value: Any = self.record
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, (int, float)) and not isinstance(value, bool) else None

    def param(self, key: str, default: _T) -> _T:
        """What `--validator-set KEY=VALUE` gave, or else `default`. A value of another type is an error."""
        value: Any = (self.fields.get("params") or {}).get(key)
        if value is None:
            return default
        # On a command line, the text `2024` looks like a number.
        if isinstance(default, str) and not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        kinds = {type(value), type(default)}
        if len(kinds) > 1 and kinds != {int, float} and default is not None:
            raise TypeError(f"--validator-set {key} is {value!r}, not a {type(default).__name__}")
        return cast("_T", value)

    def output(self, name: str) -> File:
        """A file that the item wrote, by its name in the item's folder."""
        return File("Output", name)

    def input(self, field: str) -> File:
        """A declared input, by the field that names it."""
        return File("Input", field)


class _AmongOthers(Outcome):
    """Among many outcomes, only a path tells whose file is meant."""

    def output(self, name: str) -> File:
        paths = [artifact["path"] for artifact in self.fields.get("artifacts", [])]
        named = [path for path, known in zip(paths, self.outputs, strict=True) if known == name]
        declared = [path for path in paths if path.startswith("/") and path.endswith(f"/{name}")]
        return File("Output", (*named, *declared, name)[0])

    def input(self, field: str) -> File:
        value: Any = self.item
        try:
            for key in [field] if field in value else field.split("."):
                value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            value = field
        return File("Input", str(value))


class Outcomes:
    """The outcomes of a run, in item order. They are read one at a time, and can be gone through once."""

    def __init__(self, lines: Iterable[Mapping[str, Any]], context: Mapping[str, Any] | None = None) -> None:
        """`lines` are those of `tallyho records`, and `context` may have `options` and `params`."""
        self._lines: Iterable[Mapping[str, Any]] | None = lines
        self._context = context or {}

    def __iter__(self) -> Iterator[Outcome]:
        if self._lines is None:
            raise RuntimeError("the outcomes can be gone through only once: keep what you need of them")
        lines, self._lines = self._lines, None
        return (_AmongOthers({**line, **self._context}) for line in lines)

    def param(self, key: str, default: _T) -> _T:
        """As `Outcome.param`."""
        return Outcome(self._context).param(key, default)


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing that is wrong with an outcome."""

    severity: Literal["error", "warning"]
    code: str
    message: str
    item: str | None = None


class Findings(list[Finding]):
    """What is wrong with an outcome. A code is a short, stable name such as `poor-fit`."""

    def error(self, code: str, message: str) -> None:
        """Fails the run."""
        self.append(Finding("error", code, message))

    def warning(self, code: str, message: str) -> None:
        """Is reported, but never fails the run."""
        self.append(Finding("warning", code, message))


class RunFindings(list[Finding]):
    """What is wrong with a run, or with the `item` of that id."""

    def error(self, code: str, message: str, item: str | None = None) -> None:
        """Fails the run."""
        self.append(Finding("error", code, message, item))

    def warning(self, code: str, message: str, item: str | None = None) -> None:
        """Is reported, but never fails the run."""
        self.append(Finding("warning", code, message, item))
