"""The things that choose a source's actions: a network, the user's code or chance."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks import graphs
from sb3_pool_explore.networks.forward import action_values, bind, is_standard
from sb3_pool_explore.observations import take
from sb3_pool_explore.sources.view import Memory


class Actor:
    """Gives one action for each row of a batch."""

    teaches = True  # whether its actions depend on what it sees, so that they can be imitated
    value_network: Any = None  # its Q-network, if it has one

    def __call__(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        raise NotImplementedError

    def prepare(self, n_targets: int, device: th.device, dtype: th.dtype, seed: int | None) -> None:
        """Get ready to play an env with ``n_targets`` actions."""


class PolicyActor(Actor):
    """An SB3 policy, which the actor owns and freezes."""

    def __init__(self, policy: BasePolicy) -> None:
        if not all(tensor.isfinite().all() for tensor in policy.parameters()):
            raise InputError("its weights hold NaN or infinity, so its training diverged. Use an earlier checkpoint.")
        self.policy = policy.requires_grad_(False)
        self.value_network = getattr(policy, "q_net", None) or getattr(policy, "quantile_net", None)
        self._dtype = th.float32
        self._greedy: Callable[..., th.Tensor] | None = None

    def prepare(self, n_targets: int, device: th.device, dtype: th.dtype, seed: int | None) -> None:
        self.policy.to(device)
        self._dtype, self._greedy = dtype, None

    def __call__(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            return self._recur(observations, memories, deterministic)
        if self._greedy is None and self.value_network is not None and is_standard(self.value_network):
            forward = bind(self.value_network, self._dtype)
            self._device = self.policy.device
            self._greedy = graphs.graphed_if(
                graphs.uses_graphs(self._device), lambda batch: action_values(forward(batch)).argmax(dim=1)
            )
        if self._greedy is None:
            return self.policy.predict(observations, deterministic=deterministic)[0]
        return self._greedy(obs_as_tensor(observations, self._device)).cpu().numpy()

    def _recur(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        blank = np.zeros((2, *self.policy.lstm_hidden_state_shape), np.float32)  # type: ignore[misc]
        before = np.concatenate([memory.get("lstm", blank) for memory in memories], axis=2)
        actions, after = self.policy.predict(observations, tuple(before), deterministic=deterministic)
        for memory, state in zip(memories, np.split(np.array(after), len(memories), axis=2), strict=True):
            memory["lstm"] = state
        return actions


class FunctionActor(Actor):
    """A function from one observation to one action."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __call__(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        return np.ravel([self._function(take(observations, row)) for row in range(len(memories))])


class PredictorActor(Actor):
    """Any other object with SB3's ``predict``. Its state is opaque, so it is asked env by env."""

    def __init__(self, predictor: Any) -> None:
        self._predictor = predictor

    def __call__(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        actions = []
        for row, memory in enumerate(memories):
            action, memory["state"] = self._predictor.predict(
                take(observations, [row]),
                state=memory.get("state"),
                episode_start=np.array(["state" not in memory]),
                deterministic=deterministic,
            )
            actions.append(action)
        return np.ravel(actions)


class RandomActor(Actor):
    """A uniformly random action, held for ``hold`` steps."""

    teaches = False

    def __init__(self, hold: int) -> None:
        self._hold = hold
        self._n_actions = 0

    def prepare(self, n_targets: int, device: th.device, dtype: th.dtype, seed: int | None) -> None:
        self._n_actions, self._generator = n_targets, np.random.default_rng(seed)

    def __call__(self, observations: Any, memories: list[Memory], deterministic: bool) -> np.ndarray:
        if not self._n_actions:
            raise InputError("Random actions need the env's action space. Pass env=... to load_source.")
        for memory in memories:
            if not memory.get("plan"):
                memory["plan"] = [self._generator.integers(self._n_actions)] * self._hold
        return np.array([memory["plan"].pop() for memory in memories])
