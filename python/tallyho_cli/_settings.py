"""Notices a constant of the user's own module that was changed here, as by `conf.SCALE = 10`, and not for a worker."""

from __future__ import annotations

import ast
import contextlib
import dis
import json
import os
import reprlib
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from ._command import Error

# Imports as a worker does, and prints one value on its last line.
_FRESH = """
import importlib, json, os, sys
sys.path[:], modules, module, name = json.loads(sys.argv[1])
for each in modules:
    importlib.import_module(each)
print("", json.dumps(getattr(sys.modules[module], name), default=os.fspath), sep="\\n")
"""


def refuse_changed(modules: Iterable[str], set_by_function: set[str], libraries: tuple[str, ...]) -> None:
    """Looks at the `modules` that the function names and at those that they use, but for the `libraries`."""
    own = _own_modules(modules, libraries)
    for module, file in own.items():
        for name, written in _constants(file):
            value = getattr(sys.modules[module], name, None)
            here = _as_json(value)
            if name in set_by_function or here in (None, _as_json(written)):
                continue
            # It may also have been changed by an import, which each worker repeats.
            command = [sys.executable, "-c", _FRESH, json.dumps([sys.path, list(own), module, name])]
            fresh = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            if fresh.returncode == 0 and here.encode() not in fresh.stdout.splitlines():
                raise Error(
                    f"{module}.{name} is {reprlib.repr(value)} here, but a worker imports {file} afresh, "
                    "and would compute with another value\n"
                    "hint: move the line that sets it into the function or __init__; "
                    f"for the value in the file, call importlib.reload({module})"
                )


def _own_modules(names: Iterable[str], libraries: tuple[str, ...]) -> dict[str, str]:
    """Each with its source file."""
    own: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        members = getattr(sys.modules.get(name), "__dict__", {})
        file = members.get("__file__") or ""
        if name in (*own, "__main__") or not file.endswith(".py") or file.startswith(libraries):
            continue
        own[name] = file
        for member in list(members.values()):
            if isinstance(member, ModuleType):
                waiting.append(member.__name__)
            elif callable(member):
                waiting.append(str(getattr(member, "__module__", "")))
    return own


def _constants(file: str) -> Iterator[tuple[str, object]]:
    """The public names that it binds once, to a literal. An empty list or dict is rather a cache."""
    try:
        tree = ast.parse(Path(file).read_bytes())
        steps = dis.get_instructions(compile(tree, file, "exec"))
    except (OSError, SyntaxError):  # A worker will say so.
        return
    bound = [step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")]
    for line in tree.body:
        if isinstance(line, (ast.Assign, ast.AnnAssign)) and line.value:
            target = line.targets[0] if isinstance(line, ast.Assign) else line.target
            if isinstance(target, ast.Name) and bound.count(target.id) == 1 and target.id[0] != "_":
                with contextlib.suppress(ValueError, TypeError):
                    if (value := ast.literal_eval(line.value)) not in ([], {}):
                        yield target.id, value


def _as_json(value: object) -> str | None:
    """None for what is not plain data, such as a model that was loaded by a trial."""
    try:
        return json.dumps(value, default=os.fspath)
    except (TypeError, ValueError):
        return None
