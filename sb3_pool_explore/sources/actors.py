"""The things that choose a source's actions: a network, the user's code or chance."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import Forward, ValueNetwork, action_values, bind, is_standard, predicted_values
from sb3_pool_explore.sources.selection import function_content
from sb3_pool_explore.sources.view import Memory

# Parts of a policy that choosing an action never uses.
IDLE_PARTS = (
    "q_net_target",
    "quantile_net_target",
    "actor_target",
    "critic",
    "value_net",
    "mlp_extractor.value_net",
    "features_extractor",
)


class Actor:
    """Gives one action for each row of a batch."""

    teaches = True  # whether its actions depend on what it sees, so that they can be imitated
    value_network: ValueNetwork | None = None

    def __call__(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
        raise NotImplementedError

    def scores(self, observations: Observations, deterministic: bool) -> np.ndarray | None:
        """A number for each of its actions, if it can rank them. It would take the highest."""
        return None

    def prepare(self, actions: spaces.Space, device: th.device, dtype: th.dtype) -> None:
        """Get ready to play an env. This is called on a shallow copy, and must change nothing that it shares."""

    def content(self) -> Iterator[object]:
        """Arrays and plain values that change if it comes to play differently, as far as can be seen."""
        raise NotImplementedError


class PolicyActor(Actor):
    """An SB3 policy, which the actor owns and freezes."""

    def __init__(self, policy: BasePolicy) -> None:
        if not all(tensor.isfinite().all() for tensor in policy.parameters()):
            raise InputError("its weights hold NaN or infinity, so its training diverged. Use an earlier checkpoint.")
        self._own(policy.requires_grad_(False), th.float32)

    def _own(self, policy: BasePolicy, dtype: th.dtype) -> None:
        self.policy, self._dtype, self._device = policy, dtype, policy.device
        self.value_network = getattr(policy, "q_net", None) or getattr(policy, "quantile_net", None)
        self._is_standard = self.value_network is not None and is_standard(self.value_network)
        self._forward: Forward | None = None

    def prepare(self, actions: spaces.Space, device: th.device, dtype: th.dtype) -> None:
        self._own(self.policy if device == self._device else deepcopy(self.policy).to(device), dtype)

    def content(self) -> Iterator[object]:
        for name, tensor in self.policy.state_dict().items():
            if not name.startswith(IDLE_PARTS):
                yield tensor.cpu().float().numpy()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_forward": None}

    def __call__(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            return self._recur(observations, memories, deterministic)
        if self.value_network is not None and self._is_standard:
            return self._values(self.value_network, observations).argmax(axis=1)
        return self.policy.predict(observations, deterministic=deterministic)[0]

    def scores(self, observations: Observations, deterministic: bool) -> np.ndarray | None:
        if self.value_network is not None:
            return self._values(self.value_network, observations)
        is_ranking = hasattr(self.policy, "get_distribution") and isinstance(self.policy.action_space, spaces.Discrete)
        if not is_ranking or isinstance(self.policy, RecurrentActorCriticPolicy):
            return None
        distribution = self.policy.get_distribution(self.policy.obs_to_tensor(observations)[0])  # type: ignore[operator]
        logits = distribution.distribution.logits.cpu().numpy()
        return logits if deterministic else logits + np.random.gumbel(size=logits.shape)  # whose highest is a sample

    def _values(self, network: ValueNetwork, observations: Observations) -> np.ndarray:
        if not self._is_standard:
            return predicted_values(self.policy, observations)[0]
        self._forward = self._forward or bind(network, self._dtype)
        return action_values(network, self._forward(obs_as_tensor(observations, self._device))).cpu().numpy()

    def _recur(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
        blank = np.zeros((2, *self.policy.lstm_hidden_state_shape), np.float32)  # type: ignore[misc]
        before = np.concatenate([memory.get("lstm", blank) for memory in memories], axis=2)
        actions, after = self.policy.predict(observations, tuple(before), deterministic=deterministic)
        for memory, state in zip(memories, np.split(np.array(after), len(memories), axis=2), strict=True):
            memory["lstm"] = state
        return actions


class FunctionActor(Actor):
    """A function from one observation to one action. It gets a copy, since the original goes into replay."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def content(self) -> Iterator[object]:
        return iter(function_content(self._function))

    def __call__(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
        return np.ravel([self._function(deepcopy(take(observations, row))) for row in range(len(memories))])


class PredictorActor(Actor):
    """Any other object with SB3's ``predict``. Its state is opaque, so it is asked env by env."""

    def __init__(self, predictor: Any) -> None:
        self._predictor = predictor

    def content(self) -> Iterator[object]:
        yield type(self._predictor).__qualname__

    def __call__(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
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
    """An action from the space's own ``sample``, held for ``hold`` steps."""

    teaches = False

    def __init__(self, hold: int) -> None:
        self._hold = hold
        self._actions: spaces.Space | None = None

    def prepare(self, actions: spaces.Space, device: th.device, dtype: th.dtype) -> None:
        self._actions = actions

    def content(self) -> Iterator[object]:
        yield self._hold

    def __call__(self, observations: Observations, memories: list[Memory], deterministic: bool) -> np.ndarray:
        if self._actions is None:
            raise InputError("Random actions need the env's action space. Pass env=... to load_source.")
        for memory in memories:
            if not memory.get("steps left"):
                memory["action"], memory["steps left"] = self._actions.sample(), self._hold
            memory["steps left"] -= 1
        return np.array([memory["action"] for memory in memories])
