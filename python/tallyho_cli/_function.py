"""Turns a function of a script or a notebook into a resident program, whose text changes when the function does."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import io
import os
import pickle
import re
import site
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import CellType, CodeType, ModuleType
from typing import Any

import cloudpickle

from ._command import Error
from ._pickling import Pickler
from ._settings import refuse_changed

_PROGRAM = '''\
"""Made by tallyho.map. Each worker runs it."""

import linecache
import pickle
import sys
from pathlib import Path

import tallyho


def _parts():
    """Never called. tallyho reads here which modules, environment variables and files the function names."""
{imports}
    return {names!r}


if sys.stdin.isatty():
    print("this is the function as map has stored it, without later edits of your script", file=sys.stderr)
sys.path[:0] = {folders!r}
with Path(__file__).with_name("{digest}" + ".pickle").open("rb") as file:
    function = pickle.load(file)
    linecache.cache.update(pickle.load(file))
tallyho.serve(function() if isinstance(function, type) else function, batch={batch!r})
'''
_VARIABLE_OR_FILE = re.compile(r"[A-Z][A-Z0-9_]{1,60}|[\w./-]{1,200}\.[A-Za-z]\w{0,11}")
# A vocabulary or a list of files must not make the source too long to be read.
_MOST_NAMES = 2000
# These depend on where a definition stands, or on what else has happened in the process.
_INCIDENTAL = ("__firstlineno__", "__slotnames__", "_cloudpickle_submodules")
# cloudpickle sends these globals with each function, which has no need of them.
_WHEREABOUTS = {"__name__", "__package__", "__path__", "__file__"}
_GENERATORS = {"random": ("Random",), "numpy.random": ("Generator", "RandomState")}
_LIBRARIES = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", site.getusersitepackages())


def program(function: object, batch: int | None) -> tuple[str, str, bytes]:
    """Its source, and the name and content of the file beside it that holds the function."""
    survey, pickled = _Survey(), io.BytesIO()
    sender = Pickler(pickled)
    try:
        survey.dump(function)
        sender.dump(function)
    except Exception as error:
        raise Error(
            f"the function, or something that it uses, cannot be sent to a worker: {error}\n"
            "hint: pass a class that makes it in __init__ and does an item in __call__"
        ) from error
    if survey.has_generator:
        raise Error(
            "the function draws from a random generator that was made outside it, so each worker would get a copy, "
            "and draw the same numbers\n"
            "hint: make one for each item, as in numpy.random.default_rng(item['seed'])"
        )
    pickle.dump(sender.sources, pickled)
    modules = sorted(name for name in survey.modules - {"__main__"} if re.fullmatch(r"\w+(\.\w+)*", name))
    refuse_changed(modules, survey.set_attributes, _LIBRARIES)
    source = _PROGRAM.format(
        imports="".join(f"    import {name}\n" for name in modules),
        names=sorted(survey.names),
        folders=_own_folders(),
        digest=survey.hash.hexdigest(),
        batch=batch,
    )
    return source, f"{survey.hash.hexdigest()}.pickle", pickled.getvalue()


def _own_folders() -> list[str]:
    """Those of `sys.path` that a new interpreter might not have, such as the script's."""
    folders = dict.fromkeys(os.path.abspath(folder) for folder in sys.path)
    return [folder for folder in folders if os.path.isdir(folder) and not folder.startswith(_LIBRARIES)]


def _imports(code: CodeType) -> Iterator[str]:
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            yield (module := step.argval)
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def _is_generator(value: object) -> bool:
    loaded = [(sys.modules[module], names) for module, names in _GENERATORS.items() if module in sys.modules]
    return any(type(value) is getattr(module, name, None) for module, names in loaded for name in names)


def _steady(name: str, value: object) -> tuple[str, object]:
    """A dataclass's docstring shows its defaults, with their addresses."""
    return name, re.sub(r" at 0x\w+", "", value) if name == "__doc__" and isinstance(value, str) else value


class _Survey(Pickler):
    """Hashes all that a worker is sent, less what differs from one process to the next, and notes what it names."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.modules: set[str] = set()
        self.names: set[str] = set()
        self.set_attributes: set[str] = set()
        self.has_generator = False
        # A generator within a fitted model, in contrast, is seldom drawn from again.
        self._generators = {
            id(each) for each in vars(sys.modules["__main__"]).values() if _is_generator(each)
        }
        super().__init__(self)

    def write(self, data: bytes) -> None:
        self.hash.update(data)

    def persistent_id(self, value: Any) -> object:
        """What stands for `value`, or None if it stands for itself."""
        self._note(value)
        if type(value) is str:
            # cloudpickle gives each class a random name. Equal texts need not be one object, and new bytes never are.
            is_random = value in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
            return b"class" if is_random else b"text " + value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return [type(value), *sorted(value, key=repr)]
        if type(value) is dict and "__module__" in value:
            return [_steady(*entry) for entry in value.items() if entry[0] not in _INCIDENTAL]
        if type(value) is dict and "__name__" in value and value.keys() <= _WHEREABOUTS:
            return [value["__name__"]]
        if isinstance(value, CodeType):
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            return [value.co_code, getattr(value, "co_exceptiontable", b""), value.co_consts, *counts, *names]
        return None

    def _note(self, value: Any) -> None:
        if isinstance(value, (str, PurePath)) and _VARIABLE_OR_FILE.fullmatch(str(value)):
            if len(self.names) < _MOST_NAMES:
                self.names.add(str(value))
        elif isinstance(value, CodeType):
            self.modules.update(_imports(value))
            steps = dis.get_instructions(value)
            self.set_attributes.update(step.argval for step in steps if step.opname == "STORE_ATTR")
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            self.modules.add(module)
        elif isinstance(value, CellType):
            with contextlib.suppress(ValueError):  # Unless it is empty.
                self.has_generator |= _is_generator(value.cell_contents)
        elif id(value) in self._generators:
            self.has_generator = True
