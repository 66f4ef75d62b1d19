"""The Python API over the command `tallyho`. Import it as `tallyho`, which has these names too."""

from ._command import Error
from ._map import map
from ._run import Failed, Run

__all__ = ["Error", "Failed", "Run", "map"]
