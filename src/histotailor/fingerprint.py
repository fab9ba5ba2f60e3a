"""Fingerprints of code, blind to comments, docstrings, layout and the wording of errors."""

import ast
import json
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from histotailor.problems import refusal
from histotailor.store import atomic_path, digest

PACKAGE = "histotailor"
ROOT = Path(__file__).parent
NOT_FOLLOWED = {
    f"{PACKAGE}.{name}"
    for name in (
        # These change no result. The schema imports every part's settings, whose values DVC watches.
        *("fingerprint", "problems", "process", "terminal", "report.pictures"),
        *("study.config", "study.paths", "study.study", "study.tracking"),
        # These have fingerprints of their own, so that a change to them trains no other network again.
        *("study.whitening", "study.teaching"),
    )
}
MESSAGE_NAMES = ("cause", "fix")


class ParsedModule(NamedTuple):
    code: str  # the hash of its syntax tree
    imports: list[tuple[str, str]]  # each module as it is written, with a name taken from it or empty text


def fingerprint(*modules: str) -> str:
    """A hash of the modules, and of all that they import from this package or from the user's own files."""
    return digest({module: _code_of(module) for module in closure(*modules)})


def closure(*modules: str) -> set[str]:
    """The modules that a fingerprint covers."""
    found, waiting = set(), set(modules)
    while waiting:
        found.add(module := waiting.pop())
        waiting |= _imports_of(module) - found - NOT_FOLLOWED
    return found


def of_package() -> str:
    paths = (file.relative_to(ROOT.parent).with_suffix("") for file in ROOT.rglob("*.py"))
    modules = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return digest({module: _code_of(module) for module in modules})


@cache
def _code_of(module: str) -> str:
    code = _parsed(_file_of(module)).code
    is_page = module == f"{PACKAGE}.report.page"
    return digest(code, sorted(ROOT.glob("report/templates/*.html"))) if is_page else code


@cache
def _imports_of(module: str) -> set[str]:
    """What it imports from this package and, for a user's task, from its own folder or installed package."""
    file = _file_of(module)
    is_package = file.stem == "__init__"
    folder, imported = file.parents[module.count(".") + is_package], set()
    top = module.partition(".")[0]
    is_installed = folder.name in ("site-packages", "dist-packages")
    for written, name in _parsed(file).imports:
        parent = resolve_name(written, module if is_package else module.rpartition(".")[0])
        child = f"{parent}.{name}" if name else parent
        if parent.partition(".")[0] == PACKAGE:
            imported |= {next(filter(_in_package, (child, parent)), PACKAGE)}
        elif top != PACKAGE and (not is_installed or parent.partition(".")[0] == top):
            imported |= {candidate for candidate in (child, parent) if _file_in(folder, candidate)}
    return imported


@cache
def _in_package(module: str) -> Path | None:
    return _file_in(ROOT.parent, module) if module.partition(".")[0] == PACKAGE else None


def _file_in(folder: Path, module: str) -> Path | None:
    path = folder.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def _file_of(module: str) -> Path:
    if file := _in_package(module):
        return file
    with suppress(ImportError):
        if (spec := find_spec(module)) and spec.origin:
            return Path(spec.origin)
    raise refusal("params.yaml: _target_", f"there is no module '{module}'", "Correct its name.")


@cache
def _parsed(file: Path) -> ParsedModule:
    """Parsing would be most of a light stage's time, so it is remembered by the file's contents."""
    remembered = user_cache_path(PACKAGE) / "parsed" / digest(file, Path(__file__))
    with suppress(OSError, ValueError):
        return ParsedModule(*json.loads(remembered.read_bytes()))
    try:
        tree = ast.parse(file.read_bytes(), file.name)
    except SyntaxError as error:
        raise refusal(file, f"is not valid Python ({error})") from None
    tree.body = [node for node in tree.body if not _is_for_type_checkers(node)]
    imports: list[tuple[str, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [("." * node.level + (node.module or ""), alias.name) for alias in node.names]
    parsed = ParsedModule(digest(_structure(tree)), imports)
    with suppress(OSError), atomic_path(remembered) as draft:
        draft.write_text(json.dumps(parsed))
    return parsed


def _is_for_type_checkers(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse


def _structure(node: object) -> object:
    """Like ast.dump, but without empty fields, which differ between versions of Python."""
    match node:
        case list():
            return [part for part in map(_structure, node) if part is not None]
        case ast.Expr(value=ast.Constant()):  # a docstring
            return None
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str()) | ast.JoinedStr()) if (
            name in MESSAGE_NAMES
        ):
            return None
        case ast.Raise(exc=ast.Call(func=error)):
            return ["Raise", _structure(error)]
        case ast.AST():
            fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
            return [type(node).__name__, {name: _structure(value) for name, value in fields}]
    return repr(node)
