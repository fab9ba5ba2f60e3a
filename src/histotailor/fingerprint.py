"""Fingerprints of code, blind to comments, docstrings and layout."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import grimp

from histotailor.problems import refusal
from histotailor.store import digest

PACKAGE = "histotailor"
# These change no result. The schema imports every part's settings, whose values are dependencies themselves.
NOT_FOLLOWED = {
    f"{PACKAGE}.{name}" for name in ("config", "problems", "terminal", "stages.layout", "stages.study")
}


def fingerprint(*modules: str) -> str:
    """A hash of the modules, and of all that they import from this package."""
    graph = _graph()
    found, waiting = set(), set(modules)
    while waiting:
        found.add(module := waiting.pop())
        if module in graph.modules:
            imports = graph.find_modules_directly_imported_by(module)
        else:  # a user's own task, which may build on any of ours
            imports = graph.find_children(f"{PACKAGE}.pretext")
        waiting |= imports - found - NOT_FOLLOWED
    return digest({module: _of_module(module) for module in found})


def of_source(source: str | bytes) -> str:
    return digest(_structure(ast.parse(source)))


@cache
def _graph() -> grimp.ImportGraph:
    return grimp.build_graph(PACKAGE, cache_dir=None)


@cache
def _of_module(module: str) -> str:
    if module in _graph().modules:
        path = Path(__file__).parent.joinpath(*module.split(".")[1:])
        return of_source((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes())
    try:
        spec = find_spec(module)
    except ImportError:
        spec = None
    if not spec or not spec.origin:
        raise refusal("params.yaml: _target_", f"there is no module '{module}'", "Correct its name.")
    return of_source(Path(spec.origin).read_bytes())


def _structure(node: object) -> object:
    """Like ast.dump, but without empty fields, which differ between versions of Python."""
    if isinstance(node, list):
        return [
            _structure(n) for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _structure(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return [type(node).__name__, fields]
