"""cloudpickle, mended where a function would work otherwise in a worker than where it was defined."""

from __future__ import annotations

import functools
import linecache
import marshal
import sys
from types import CodeType
from typing import Any

import cloudpickle

# By their modules. `from random import random` is a method of one, and each worker must draw from its own.
_SHARED_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_CACHED = type(functools.lru_cache(print))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: object):
        super().__init__(file)
        # Entries for `linecache`, so that a traceback or pdb shows the lines, also those of a notebook.
        self.sources: dict[str, tuple[int, None, list[str], str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            file = value.co_filename
            self.sources[file] = 0, None, linecache.getlines(file), file
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and value.__module__ == "__main__":
            arguments = value.cache_info().maxsize, value.__wrapped__
            return (lambda size, function: functools.lru_cache(size, typed=True)(function)), arguments
        for module, name in _SHARED_GENERATORS.items():
            if module in sys.modules and value is getattr(sys.modules[module], name):
                return getattr, (sys.modules[module], name)
        return super().reducer_override(value)
