"""Settings in rl-zoo3's format, as people type them."""

from sb3_pool_explore.settings.reading import BoundedLoader, read_yaml
from sb3_pool_explore.settings.values import (
    ENV_KEYS,
    RUN_KEYS,
    Settings,
    algorithm_arguments,
    as_list,
    imported,
    layered,
    with_numbers,
    with_objects,
)

__all__ = [
    "ENV_KEYS",
    "RUN_KEYS",
    "BoundedLoader",
    "Settings",
    "algorithm_arguments",
    "as_list",
    "imported",
    "layered",
    "read_yaml",
    "with_numbers",
    "with_objects",
]
