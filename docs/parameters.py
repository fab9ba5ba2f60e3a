"""Writes the tables of parameters.md from the schema's types, defaults and docstrings: `make docs`."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from histotailor.settings import Settings
from histotailor.study.config import Local, Params

PAGE = Path(__file__).with_suffix(".md")


def meanings(model: type[Settings]) -> dict[str, str]:
    """The text under each field."""
    found = {}
    for owner in model.__mro__[: model.__mro__.index(Settings)]:
        for field, text in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[field.target.id] = " ".join(text.value.value.split()).rstrip(".")
    return found


def choices(kind: object) -> list[str]:
    return (
        list(get_args(kind))
        if get_origin(kind) is Literal
        else [own for part in get_args(kind) for own in choices(part)]
    )


def rows(values: Settings, prefix: str, nested: bool) -> Iterator[str]:
    texts = meanings(type(values))
    for name, field in type(values).model_fields.items():
        value, among = getattr(values, name), ", ".join(f"`{own}`" for own in choices(field.annotation))
        if isinstance(value, Settings) or field.is_required():
            yield f"| **`{prefix}{name}`** | | | {texts[name]} |"
            yield from rows(value, f"{prefix}{name}.", nested) if nested and not field.is_required() else ()
        else:
            default = json.dumps(value).replace('"', "")
            yield f"| `{prefix}{name}` | `{default}` | {among} | {texts[name]} |"


def page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    for name, values in (("params", Params(methods={"scratch": {}})), ("local", Local())):
        table = [
            "| Key | Default | Choices | Meaning |",
            "| --- | --- | --- | --- |",
            *rows(values, "", name == "params"),
        ]
        start, end = re.search(rf"<!-- generated: {name} -->\n(.*?)<!-- end -->", text, re.S).span(1)
        text = text[:start] + "\n".join(table) + "\n" + text[end:]
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
