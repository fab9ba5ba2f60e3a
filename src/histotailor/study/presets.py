"""Writes a preset into params.yaml, keeping the file's comments and the user's cohort."""

from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from ruamel.yaml import YAML, YAMLError

from histotailor.cohort.settings import CohortSettings
from histotailor.problems import Problems, refusal
from histotailor.store import atomic_path
from histotailor.study.config import PARAMS, PHANTOM, Local, Params, read_yaml
from histotailor.study.ownership import endangered
from histotailor.study.yaml_edit import rewritten

PATHS = ("cohort.slides", "cohort.labels")


def write_preset(name: str, overrides: list[str], study: Path = Path()) -> Params:
    path = study / PARAMS
    values = overridden(preset(name, study) | {"cohort": read_yaml(path).get("cohort") or {}}, overrides)
    params = Params.parse(values, f"preset {name}")
    Problems(endangered(params, Local.load(study), study, study)).stop_if_blocked()

    values = params.model_dump(mode="json")
    for key, method in values["methods"].items():
        if params.has_own_network(key):  # `dvc exp run -S` can set only the keys that are there
            method["encoder"] = params.encoder_of(key).model_dump(mode="json")
        values["methods"][key] = {part: value for part, value in method.items() if value}
    with atomic_path(path) as draft:
        draft.write_text(rewritten(path, values), encoding="utf-8")
    return params


def overridden(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Naming one's own slides or labels drops the built-in cohort."""
    names_own_files = any(override.partition("=")[0] in PATHS for override in overrides)
    if names_own_files and str((values.get("cohort") or {}).get("slides")).startswith(f"{PHANTOM}/"):
        values["cohort"] = CohortSettings().model_dump()
    for override in overrides:
        _apply(values, override)
    return values


def preset(name: str, study: Path = Path()) -> dict[str, Any]:
    folder = (study / "pipelines").absolute()
    known = sorted(file.stem for file in folder.glob("*.yaml"))
    if name not in known:
        raise refusal(
            f"preset '{name}'", "is not in the folder pipelines", f"Choose one of: {', '.join(known)}."
        )
    with initialize_config_dir(str(folder), version_base=None):
        values: Any = OmegaConf.to_container(compose(name), resolve=True)
    return values


def _apply(values: dict[str, Any], text: str) -> None:
    """KEY=VALUE sets a key, and ~KEY removes one, in the grammar of Hydra and of `dvc exp run -S`."""
    written_key, equals, written_value = text.partition("=")
    override = _parsed(f"{written_key}{equals}0" if equals else text)
    malformed = refusal(
        text, "is neither KEY=VALUE nor ~KEY of a key in the preset", "Quote a value with spaces."
    )
    if not override:
        raise malformed
    *parents, last = override.key_or_group.split(".")
    for parent in parents:
        if not isinstance(values.get(parent), dict):
            values[parent] = {}
        values = values[parent]
    if not override.is_delete():
        values[last] = _value(override.key_or_group, written_value)
    elif last in values:
        del values[last]
    else:
        raise malformed


def _value(key: str, text: str) -> object:
    if text in ("", "null"):
        return None
    if key in (*PATHS, "cohort.patient_pattern"):  # these are text, whatever a parser would make of them
        return text
    if (override := _parsed(f"key={text}")) and not override.is_sweep_override():
        return override.value()
    try:  # Hydra's grammar has no place for accents or for JSON, and params.yaml has
        return YAML(typ="safe").load(text)
    except YAMLError:
        raise refusal(
            f"{key}={text}", "has a value that is not valid YAML", "Write a list as [a,b]."
        ) from None


def _parsed(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException:
        return None
