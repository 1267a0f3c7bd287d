"""Settings from TOML files, presets and `--set`, with errors that name the key."""

import difflib
import importlib
import os
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedfilter.config import Config, Section
from fedfilter.config_conflicts import refuse_conflicts
from fedfilter.errors import FedFilterError, first_line
from fedfilter.storage import read_text


def presets() -> dict[str, Path]:
    """The wheel holds configs/ inside the package; a checkout holds it beside."""
    here = Path(__file__).parent
    return {path.stem: path for folder in (here, here.parent) for path in sorted(folder.glob("configs/*.toml"))}


def load_config(source: str | None = "demo", settings: Iterable[str] = ()) -> Config:
    """A TOML file or preset, or else the defaults, with `KEY=VALUE` settings on top."""
    values = {key: parse_value(text) for key, text in map(split_setting, settings)}
    base = {} if source is None else _read(source)
    return with_values(_without_mixture(base) if "data.sites" in values else base, values)


def with_values(base: Mapping[str, Any], values: Mapping[str, Any]) -> Config:
    """`base` with dotted keys replaced."""
    tree = dict(base)
    for key, value in values.items():
        *sections, leaf = key.split(".")
        branch = tree
        for name in sections:
            if not isinstance(inner := branch.get(name, {}), dict):
                raise FedFilterError(f"{name} is not a section, so there is no key {key}. Set {name} itself.")
            branch[name] = branch = dict(inner)
        branch[leaf] = value
    refuse_conflicts(config := validated(Config, tree))
    return config


def split_setting(setting: str) -> tuple[str, str]:
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise FedFilterError(f"{setting!r} is not KEY=VALUE. Write it like train.rounds=5.")
    return key.strip(), text.strip()


def parse_value(text: str) -> Any:
    """TOML if it is, else a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def validated[S: Section](kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """`values` as a `kind`. With `prefix`, they are a Flower config: only keys like `prefix-some-name` count."""
    if prefix:
        values = {key.removeprefix(prefix).replace("-", "_"): v for key, v in values.items() if key.startswith(prefix)}

    def spelled(key: str) -> str:
        return prefix + key.replace("_", "-") if prefix else key

    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
    keys = list(_keys(kind))
    first = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        misplaced = [known for known in keys if known.endswith(f".{first['loc'][-1]}")]
        nearest = difflib.get_close_matches(key, misplaced or keys, 1, 0)[0]
        raise FedFilterError(f"unknown key {spelled(key)}. Did you mean {spelled(nearest)}?")
    if first["type"] == "value_error":
        raise FedFilterError(f"{first['ctx']['error']}.")
    key = max((known for known in keys if f"{key}.".startswith(f"{known}.")), key=len)
    if first["type"] == "missing":
        raise FedFilterError(f"{spelled(key)} is not set. Give it a value.")
    same = [p["msg"].removeprefix("Input should be ") for p in problems if p["input"] == first["input"]]
    wanted = "a section of keys" if first["type"] == "model_type" else " or ".join(dict.fromkeys(same))
    raise FedFilterError(f"{spelled(key)} cannot be {first['input']!r}. It should be {wanted}.")


def import_named(path: str) -> Any:
    """The object at `module:name`. The working folder is searched too, as `python -m` would."""
    module, _, name = path.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FedFilterError(
            f"cannot import {path}: {first_line(error)}. Put the module in the working folder or on PYTHONPATH."
        ) from error


def _without_mixture(base: Mapping[str, Any]) -> dict[str, Any]:
    """Sites that are set on top of a file take the place of the mixture that it describes."""
    if isinstance(data := base.get("data"), dict) and "sites" in data:
        return dict(base)
    return {name: section for name, section in base.items() if name not in ("data", "clients")}


def _keys(kind: type[Section]) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield name
        if isinstance(field.default, Section):
            yield from (f"{name}.{key}" for key in _keys(type(field.default)))


def _read(source: str) -> dict[str, Any]:
    path = Path(source) if Path(source).is_file() else presets().get(source)
    if path is None:
        raise FedFilterError(f"{source} is neither a file nor a preset. The presets are {', '.join(presets())}.")
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise FedFilterError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and a Windows path in single quotes."
        ) from error
