"""Exports the author's `validator.py` as the validator interface.

componentize-py runs this module once, at build time, and the component starts from a copy of that memory.
"""

import ast
import contextlib
import importlib
import inspect
import json
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from tallyho_checks import Findings, Outcome, Outcomes, RunFindings

_exports: Any = importlib.import_module("wit_world.exports.validator")
_diagnostics: Any = importlib.import_module("wit_world.imports.diagnostics")
for _name in ("wit_world.imports.files", "wit_world.imports.arrays", "componentize_py_types"):
    importlib.import_module(_name)

_author: Any = importlib.import_module("validator")
_judges_runs = hasattr(_author, "check_run")
if not callable(getattr(_author, "check", None)) and not _judges_runs:
    raise TypeError("validator.py does not define check(outcome, findings) or check_run(outcomes, findings)")
for _function in (getattr(_author, "check", None), getattr(_author, "check_run", None)):
    _kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(_function) for is_kind in _kinds):
        raise TypeError(
            "a check with `yield` or `async` would never run: call findings.error(…) in a plain function"
        )
if _judges_runs:
    try:
        _whole_run: Any = importlib.import_module("wit_world.imports.whole_run")
    except ModuleNotFoundError:
        raise TypeError("validator.py must itself define check_run, or import it by name") from None
_schema = json.dumps(_author.RECORD_SCHEMA) if hasattr(_author, "RECORD_SCHEMA") else None

# Later there will be no files, so the lines that a traceback may quote are read now.
_folder = os.path.dirname(_author.__file__) + "/"
_files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
_sources = {file: linecache.getlines(file) for file in _files if file.startswith(_folder)}


def _read_params() -> list[str] | None:
    """`PARAMS`, or else the keys in the author's calls of `param`, unless one is made up or read another way."""
    if hasattr(_author, "PARAMS"):
        return None if _author.PARAMS is None else [str(key) for key in _author.PARAMS]
    ours = _folder + ".tallyho/"
    trees = [ast.parse("".join(lines)) for file, lines in _sources.items() if not file.startswith(ours)]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    uses = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == "param"]
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.func in uses]
    keys = [call.args[0].value for call in calls if call.args and isinstance(call.args[0], ast.Constant)]
    reads_raw = any(isinstance(node, ast.Constant) and node.value == "params" for node in nodes)
    return None if reads_raw or len(keys) < len(uses) else sorted(set(map(str, keys)))


_params = _read_params()


def _describe(error: BaseException) -> str:
    """The exception and then its traceback, so that the cause survives where the text is cut."""
    lines = [
        f"{type(error).__name__}: {error}".removesuffix(": ")[:1000],
        "Traceback (most recent call last):",
    ]
    for frame, number in list(traceback.walk_tb(error.__traceback__))[2:][-12:]:
        file = frame.f_code.co_filename
        name = file.removeprefix(_folder) if file in _sources else os.path.basename(file)
        lines.append(f'  File "{name}", line {number}, in {frame.f_code.co_name}')
        lines.extend(f"    {line.strip()}" for line in _sources.get(file, [])[number - 1 : number])
    if isinstance(error, ImportError):
        lines.append("Import it at the top of validator.py, so that it is built into the component.")
    return "\n".join(lines)


def _text(value: object) -> str:
    """Text that can cross to the host, which a lone surrogate cannot."""
    return str(value).encode(errors="replace").decode()


@contextlib.contextmanager
def _reporting_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # noqa: BLE001 - whatever it is, the audit must be told
        _diagnostics.report_panic(_text(_describe(error)))
        os.abort()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()


class Parameters:
    def names(self) -> list[str] | None:
        return _params


class RunValidator:
    def validate_run(self, context: str) -> None:
        findings = RunFindings()
        with _reporting_panics():
            if _judges_runs:
                outcomes = Outcomes(map(json.loads, iter(_whole_run.next, None)), json.loads(context))
                _author.check_run(outcomes, findings)
        for it in findings:
            item = None if it.item is None else _text(it.item)
            _whole_run.report(item, it.severity == "error", _text(it.code), _text(it.message))


class Validator:
    def record_schema(self) -> str | None:
        return _schema

    def validate(self, outcome: str) -> list[Any]:
        findings = Findings()
        with _reporting_panics():
            if hasattr(_author, "check"):
                _author.check(Outcome(json.loads(outcome)), findings)
        severity = {"error": _exports.Severity.ERROR, "warning": _exports.Severity.WARNING}
        return [_exports.Finding(severity[it.severity], _text(it.code), _text(it.message)) for it in findings]
