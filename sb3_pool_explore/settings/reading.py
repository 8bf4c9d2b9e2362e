"""YAML from files and from the command line, within bounds."""

import math
from pathlib import Path
from typing import Any

import yaml

from sb3_pool_explore.errors import InputError, MissingFileError
from sb3_pool_explore.settings.values import Settings, with_numbers

MAX_DEPTH, MAX_VALUES = 50, 200_000


class BoundedLoader(yaml.SafeLoader):
    """Refuses a file that is too deep or too large, with its aliases written out. A few lines can hold billions."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth, self._values = 0, 0.0
        self._sizes: dict[yaml.Node, tuple[float, float]] = {}  # each finished node's height and number of values

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        is_alias, values_before = self.check_event(yaml.AliasEvent), self._values
        self._depth += 1
        self._check(height=0)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            height, values = self._sizes.get(node, (math.inf, 0))  # an unfinished node would hold itself
            self._values += values
        else:
            self._values += 1
            height = 1 + max((self._sizes[child][0] for child in _children(node)), default=0)
            self._sizes[node] = height, self._values - values_before
        self._check(height)
        return node

    def _check(self, height: float) -> None:
        if self._depth + height > MAX_DEPTH or self._values > MAX_VALUES:
            problem = f"it may nest {MAX_DEPTH} levels deep and hold {MAX_VALUES:,} values, and goes past that"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _SettingsLoader(BoundedLoader):
    """YAML would silently keep only the last of two equal keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}. Check the path.")
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _SettingsLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML (it must be UTF-8, indented with spaces): {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def assigned(assignments: list[str], below: Settings) -> Settings:
    """What ``key=value`` texts set. Values are YAML, and ``a.b=1`` keeps the rest of ``below``'s ``a``."""
    settings: Settings = {}
    for assignment in assignments:
        path, is_assignment, text = assignment.partition("=")
        if not is_assignment:
            raise InputError(
                f"{assignment!r} is not KEY=VALUE. Write it as in gamma=0.9, with quotes around any spaces."
            )
        try:
            value = yaml.load(text, _SettingsLoader)
        except yaml.YAMLError as error:
            raise InputError(f"The value of {path} is not valid YAML: {error}") from error
        key, *inner = path.strip().split(".")
        settings[key] = _with_value((below | settings).get(key), inner, with_numbers(value, [key, *inner][-1]), key)
    return settings


def _with_value(old: Any, keys: list[str], value: Any, name: str) -> Any:
    if not keys:
        return value
    if not isinstance(old, dict | None):
        raise InputError(f"{name} is {old!r}, which has no key {keys[0]!r}. Set it whole.")
    return (old or {}) | {keys[0]: _with_value((old or {}).get(keys[0]), keys[1:], value, keys[0])}
