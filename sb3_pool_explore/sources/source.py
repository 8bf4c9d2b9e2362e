"""A frozen policy that can play another env than its own."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import action_meanings, raw_observation_space, stack_depth
from sb3_pool_explore.envs.joystick import nearest_actions
from sb3_pool_explore.envs.masks import best_allowed, checked_masks, made_allowed
from sb3_pool_explore.envs.observations import Observations, arrays, each
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.sources.actors import Actor, PolicyActor
from sb3_pool_explore.sources.meanings import action_table, action_vectors, nearest_vectors
from sb3_pool_explore.sources.view import Memory, View

_CPU = th.device("cpu")


@contextmanager
def blamed_on(source: object, role: str = "Source") -> Iterator[None]:
    """Put the source's name in front of errors about it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{role} {source}: {error}") from error.__cause__


@dataclass(repr=False)
class Source:
    """What :func:`load_source` gives. It has SB3's ``predict``, so ``evaluate_policy`` can score it.

    :param n_actions: Its own number of actions, or None if it gives the env's.
    :param meanings: What its own actions mean on an Atari joystick, if known.
    :param action_map: The user's table from its actions to the env's.
    :param recipe: The arguments of :func:`load_source` that load it again. Empty if it lived only in memory.
    :param vector_shape: The shape of its actions, if they are not ``Discrete``.
    """

    name: str
    actor: Actor
    view: View | None = None
    n_actions: int | None = None
    meanings: tuple[str, ...] | None = None
    action_map: np.ndarray | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    vector_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        self.table = self.action_map
        self._vectors: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    def fitted(
        self, env: VecEnv, device: th.device = _CPU, dtype: th.dtype = th.float32, actions: spaces.Space | None = None
    ) -> "Source":
        """A copy that gives ``env``'s actions, or an error if it cannot play there.

        :param actions: The space that random actions are drawn from, if not the env's.
        """
        fitted, n_targets = copy(self), int(env.action_space.n)  # type: ignore[attr-defined]
        fitted.actor = copy(self.actor)
        space = raw_observation_space(env)
        with blamed_on(self.recipe.get("source", self.name)):
            fitted.view = self.view.fitted(space, stack_depth(env)) if self.view else View(space, None, {})
            if self.vector_shape is not None:
                fitted._vectors = action_vectors(env, self.vector_shape)
            fitted.table = self.action_map
            if fitted.table is None and self.n_actions is not None:
                fitted.table = action_table(self.n_actions, self.meanings, n_targets, action_meanings(env))
            if fitted.table is None:
                fitted.table = np.arange(n_targets)
            if fitted.table.min() < 0 or fitted.table.max() >= n_targets:
                raise InputError(f"its action_map must hold the env's actions, 0 to {n_targets - 1}.")
        fitted.actor.prepare(actions or env.action_space, device, dtype)
        return fitted

    @property
    def runs_user_code(self) -> bool:
        if self.view and any(selection.runs_user_code for selection in self.view.selections.values()):
            return True
        return self.actor.teaches and not isinstance(self.actor, PolicyActor)

    def digest(self) -> str:
        """Identifies it by what it is, whatever its name or place."""
        scales = [part for scale in self.view.scales.values() for part in scale] if self.view else []
        selections = self.view.selections.values() if self.view and self.view.is_stated else ()
        digest = hashlib.sha256()
        for part in (
            *self.actor.content(),
            *scales,
            self.meanings,
            self.action_map,
            *(one.content() for one in selections),
        ):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.hexdigest()[:16]

    def donors(self, env: VecEnv) -> np.ndarray:
        """For each of the env's actions, which of this fitted source's own is most like it."""
        targets = action_meanings(env)
        if self.action_map is None and self.meanings and targets:
            return nearest_actions(targets, self.meanings)
        return (np.arange(env.action_space.n)[:, None] == self.table).argmax(axis=1)  # type: ignore[attr-defined]

    def act(
        self,
        observations: Observations,
        memories: list[Memory],
        allowed: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> np.ndarray:
        """Actions for a batch of raw observations, with one memory for each.

        :param allowed: The env's masks. A network takes its best allowed action, and any other a random one instead.
        """
        with blamed_on(self.name):
            seen = self.view(observations, memories) if self.view else observations
        scores = None if allowed is None else self.actor.scores(seen, deterministic)
        if allowed is None or scores is None:
            return made_allowed(self._as_the_envs(self.actor(seen, memories, deterministic), len(memories)), allowed)
        table = np.arange(allowed.shape[1]) if self.table is None else self.table
        return made_allowed(table[best_allowed(scores, allowed[:, table])], allowed)

    def _as_the_envs(self, actions: np.ndarray, count: int) -> np.ndarray:
        if self._vectors is not None:
            return nearest_vectors(actions, self._vectors)
        if self.table is None:
            return actions
        if len(actions) != count or not all(action in range(len(self.table)) for action in actions.tolist()):
            raise InputError(
                f"Source {self.name}: it gave {actions}, but must give one action from 0 to {len(self.table) - 1} "
                "for each observation."
            )
        return self.table[actions.astype(np.int64)]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Any]:
        """As SB3's ``predict``, on unnormalised observations. Pass ``state`` back: it holds frames and LSTM state."""
        is_batch = self.view.is_batch(observation) if self.view else None
        if is_batch is None:
            is_batch = episode_start is not None
        batch = each(lambda value: np.asarray(value) if is_batch else np.asarray(value)[None], observation)
        size = len(arrays(batch)[0])
        starts = np.broadcast_to(state is None or (episode_start is not None and episode_start), size)
        memories = [{} if start else dict(state[row]) for row, start in enumerate(starts)]
        allowed = None if action_masks is None else checked_masks(action_masks, size, np.shape(action_masks)[-1])
        actions = self.act(batch, memories, allowed, deterministic)
        return actions if is_batch else actions.squeeze(0), tuple(memories)
