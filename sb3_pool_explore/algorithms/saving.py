"""Saves that are atomic and versioned, and that are ordinary SB3 files."""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.files import atomic_write

FORMAT_VERSION = 1

Destination = str | Path | io.BufferedIOBase


class SafeSaving(OffPolicyAlgorithm):
    """Mixin for the algorithms' ``save`` and ``save_replay_buffer``."""

    pool_explore_format = FORMAT_VERSION

    def _setup_model(self) -> None:
        if self.pool_explore_format > FORMAT_VERSION:
            raise InputError(
                f"This model has format {self.pool_explore_format}, but this release reads up to {FORMAT_VERSION}. "
                "Upgrade sb3-pool-explore."
            )
        self.pool_explore_format = FORMAT_VERSION
        super()._setup_model()

    def save(self, path: Destination, exclude: Any = None, include: Any = None) -> None:
        _write(path, ".zip", partial(super().save, exclude=exclude, include=include))

    def save_replay_buffer(self, path: Destination) -> None:
        _write(path, ".pkl", super().save_replay_buffer)


def _write(path: Destination, suffix: str, write: Callable[[Any], None]) -> None:
    if not isinstance(path, str | os.PathLike):
        write(path)
        return
    with atomic_write(path if Path(path).suffix else f"{Path(path)}{suffix}") as file:
        write(file)
