"""Frozen policies: finding them, reading them without running their pickles, and fitting them to a target."""

from sb3_pool_explore.sources.loading import load_pool, load_source
from sb3_pool_explore.sources.source import Source

__all__ = ["Source", "load_pool", "load_source"]
