"""Observations are arrays or dicts of arrays. These helpers hide which."""

from collections.abc import Callable
from typing import Any


def each(function: Callable[[Any], Any], observations: Any) -> Any:
    """Apply a function to the array, or to each array of the dict."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def take(observations: Any, rows: Any) -> Any:
    """Some rows of a batch."""
    return each(lambda values: values[rows], observations)


def arrays(observations: Any) -> list[Any]:
    """The arrays, in the order of their keys."""
    return [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]
