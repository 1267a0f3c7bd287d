"""The points of a sweep. Imports nothing heavy, so that a mistake in any point shows at once."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from fedfilter.config import Config
from fedfilter.config_files import parse_value, split_setting, with_values
from fedfilter.errors import FedFilterError

MAX_POINTS = 10_000


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """The swept keys, as they go into the table."""
    config: Config


def grid(base: Config, over: Sequence[str], seeds: int) -> list[Point]:
    """Every combination, for `seeds` seeds from the config's own. Points of one seed are adjacent, and share most."""
    axes = dict(map(split_setting, over))
    if len(axes) < len(over):
        raise FedFilterError("--over names a key twice. Give all its values at once: KEY=V1,V2.")
    values = [_values(key, text) for key, text in axes.items()]
    if seeds * math.prod(map(len, values)) > MAX_POINTS:
        raise FedFilterError(f"the sweep has over {MAX_POINTS:,} points. Use fewer values or seeds.")
    points = []
    for offset, *chosen in product(range(seeds), *values):
        setting = dict(zip(axes, chosen, strict=True))
        config = with_values(base.model_dump(mode="json", exclude_unset=True), setting)
        config = with_values(config.model_dump(mode="json", exclude_unset=True), {"seed": config.seed + offset})
        shown = {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in setting.items() if key != "seed"}
        points.append(Point(shown, config))
    return points


def first_settings(over: Sequence[str], key: str) -> list[str]:
    """The first value of `key` as a `--set` setting, if it is swept."""
    swept = (_values(key, text)[0] for name, text in map(split_setting, over) if name == key)
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for value in swept]


def _values(key: str, text: str) -> list[Any]:
    """Split at the commas that are outside brackets, braces and quotes."""
    parts = [part.strip() for part in re.findall(r"""(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|'[^']*'|[^,])+""", text)]
    if not any(parts):
        raise FedFilterError(f"--over {key} has no values. Write it like {key}=V1,V2.")
    return [parse_value(part) for part in dict.fromkeys(parts) if part]
