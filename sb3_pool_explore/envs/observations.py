"""Observations are arrays or dicts of arrays. These helpers hide which."""

from collections.abc import Callable
from typing import Any

import numpy as np

Observations = Any  # a batch of arrays or of tensors, or a dict of such batches

MAX_VALUES = 2**23  # in one observation that a file describes: a colour picture of 1920x1080 fits


def each(function: Callable[[Any], Any], observations: Observations) -> Observations:
    """Apply a function to the array, or to each array of the dict."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def take(observations: Observations, rows: int | slice | list[int] | np.ndarray) -> Observations:
    """Some rows of a batch."""
    return each(lambda values: values[rows], observations)


def arrays(observations: Observations) -> list[np.ndarray]:
    """The arrays, in the order of their keys."""
    return [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]


def put(observations: Observations, rows: slice | np.ndarray, values: Observations) -> None:
    """Write some rows of a batch."""
    for array, new in zip(arrays(observations), arrays(values), strict=True):
        array[rows] = new
