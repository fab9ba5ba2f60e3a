"""New values for a YAML file, with its comments kept."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq


def rewritten(path: Path, values: dict[str, Any]) -> str:
    yaml, new = YAML(), io.StringIO()
    yaml.width = 200
    yaml.representer.add_representer(
        type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    old = path.read_text(encoding="utf-8-sig")
    document = yaml.load(old) or CommentedMap()
    _update(document, values)
    yaml.dump(document, new)
    return "\n".join(_with_lost_comments(new.getvalue().splitlines(), old.splitlines())) + "\n"


def _update(document: CommentedMap, values: dict[str, Any]) -> None:
    """Changes values in place, because comments belong to the mappings that hold them."""
    for key in [key for key in document if key not in values]:
        del document[key]
    for key, value in values.items():
        if isinstance(value, dict):
            if not isinstance(document.get(key), CommentedMap) or bool(document[key]) != bool(value):
                # A comment between `key:` and an empty `{}` would be written as invalid YAML.
                document.ca.items.pop(key, None)
                document[key] = CommentedMap()
            _update(document[key], value)
        elif key not in document or document[key] != value:
            if isinstance(value, list):
                value = CommentedSeq(value)
                value.fa.set_flow_style()
            document[key] = value


def _with_lost_comments(new: list[str], old: list[str]) -> list[str]:
    """ruamel ties a comment line to the key above it, and drops the two together.

    Such a line goes back above the key that it stood over, or to the end if that is gone too.
    """
    kept = Counter(line.strip() for line in new)
    for number, line in enumerate(old):
        if not line.lstrip().startswith("#"):
            continue
        kept[line.strip()] -= 1
        if kept[line.strip()] < 0:
            below = next((text for text in old[number:] if text.strip()[:1] not in ("", "#")), "")
            key = below.partition(":")[0] + ":"
            new.insert(next((n for n, text in enumerate(new) if text.startswith(key)), len(new)), line)
    return new
