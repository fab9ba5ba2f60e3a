"""Fingerprints of code, blind to comments, docstrings and layout."""

import ast
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

import grimp

from histotailor.problems import refusal
from histotailor.store import digest

PACKAGE = "histotailor"
# These change no result. The schema imports every part's settings, whose values are dependencies themselves.
NOT_FOLLOWED = {
    f"{PACKAGE}.{name}"
    for name in (
        "problems",
        "terminal",
        "report.pictures",
        "study.config",
        "study.paths",
        "study.study",
        "study.tracking",
    )
}


def fingerprint(*modules: str) -> str:
    """A hash of the modules, and of all that they import from this package or from the user's own files."""
    graph = _graph()
    found, waiting = set(), set(modules)
    while waiting:
        found.add(module := waiting.pop())
        if module in graph.modules:
            imports = graph.find_modules_directly_imported_by(module)
        else:
            imports = _imported_by_own(module)
        waiting |= imports - found - NOT_FOLLOWED
    return digest({module: _of_module(module) for module in found})


def of_package() -> str:
    return digest({module: _of_module(module) for module in _graph().modules})


def of_source(source: str | bytes) -> str:
    return digest(_structure(ast.parse(source)))


@cache
def _graph() -> grimp.ImportGraph:
    return grimp.build_graph(PACKAGE, cache_dir=None)


@cache
def _of_module(module: str) -> str:
    if module in _graph().modules:
        path = Path(__file__).parent.joinpath(*module.split(".")[1:])
        code = of_source((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes())
        return digest(code, sorted(path.parent.glob("templates/*.html"))) if path.stem == "page" else code
    return of_source(_own_file(module).read_bytes())


def _own_file(module: str) -> Path:
    try:
        spec = find_spec(module)
    except ImportError:
        spec = None
    if not spec or not spec.origin:
        raise refusal("params.yaml: _target_", f"there is no module '{module}'", "Correct its name.")
    return Path(spec.origin)


def _imported_by_own(module: str) -> set[str]:
    """What a user's task imports from this package, and from the folder that it lies in."""
    file, names = _own_file(module), set()
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes(), file.name)))
    except SyntaxError as error:
        raise refusal(file, f"is not valid Python ({error})") from None
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = module if file.stem == "__init__" else module.rpartition(".")[0]
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names |= {parent, *(f"{parent}.{alias.name}" for alias in node.names)}
    folder = file.parents[module.count(".") + (file.stem == "__init__")]

    def is_beside(name: str) -> bool:
        path = folder.joinpath(*name.split("."))
        return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()

    installed = folder.name in ("site-packages", "dist-packages")
    return {name for name in names if name in _graph().modules or (is_beside(name) and not installed)}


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
