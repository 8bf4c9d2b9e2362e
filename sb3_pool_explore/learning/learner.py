"""The owner of a policy's training: its updates, its starting weights and its state."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import chain

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.learning.passes import ImitationBatch, Passes, UpdateRule
from sb3_pool_explore.learning.replay import is_ordinary
from sb3_pool_explore.networks.compact import CompactCNN
from sb3_pool_explore.networks.forward import ValueNetwork, networks_of
from sb3_pool_explore.networks.weights import carry_fitting_layers
from sb3_pool_explore.system.state import State

_VALUES_PER_DRAW = 2_000_000  # several batches are drawn at once, but no more than stay in the cache
_BATCHES_PER_DRAW = 32
_FITTING_SAMPLES = 512
_WARM_START_UPDATES = 5000  # after this many, the learner's own weights are worth keeping


class Learner:
    """Trains a policy's pair of Q-networks, for the length of one ``learn``.

    :param random_start: The policy's :func:`checksum` when it was new and random, if it may get a warm start.
    """

    def __init__(self, policy: BasePolicy, rule: UpdateRule, random_start: float | None) -> None:
        self.policy, self.rule, self.random_start = policy, rule, random_start
        self._device = policy.device
        self.updates = 0
        self.owed_updates = 0  # they may wait for the envs' next step, to run beside it
        self.unread_loss: th.Tensor | None = None  # the mean TD loss of the latest updates
        self._passes: Passes | None = None

    @property
    def passes(self) -> Passes:
        if self._passes is None:
            self._passes = Passes(self.policy, self.rule)
        return self._passes

    @property
    def graphed(self) -> bool:
        return self.passes.graphs is not None

    def act(self, observations: Observations, mask: np.ndarray) -> np.ndarray:
        """The greedy actions of the envs in the mask."""
        if self.graphed or np.count_nonzero(mask) == len(mask):  # a graph has one shape
            return self._greedy(observations)[mask]
        return self._greedy(take(observations, mask))

    def _greedy(self, observations: Observations) -> np.ndarray:
        return self.passes.values(obs_as_tensor(observations, self._device)).cpu().numpy().argmax(axis=1)

    def train(
        self,
        replay: ReplayBuffer,
        normalizer: VecNormalize | None,
        batch_size: int,
        gamma: float,
        imitation: Callable[[int, int], ImitationBatch | None],
    ) -> None:
        """Make the updates that are owed.

        :param imitation: Gives examples to imitate, if any, for a number of updates and a batch size.
        """
        self._notice_given_weights()
        if not self.updates:
            self._fit_first_layer(replay)
        if self.passes.is_outdated():
            self._passes = None
        owed, self.owed_updates = self.owed_updates, 0
        per_draw, losses = _batches_per_draw(replay, batch_size), []
        for done in range(0, owed, per_draw):
            steps = min(per_draw, owed - done)
            samples = replay.sample(steps * batch_size, env=normalizer)
            losses.append(self.passes.update(samples, steps, gamma, imitation(steps, batch_size)) / owed)
        self.updates += owed
        self.unread_loss = reduce(th.add, losses)

    def _fit_first_layer(self, replay: ReplayBuffer) -> None:
        online, target = (network.features_extractor for network in networks_of(self.policy))
        if isinstance(online, CompactCNN) and isinstance(target, CompactCNN) and online.patches.is_new():
            online.patches.fit(replay.sample(_FITTING_SAMPLES).observations)
            target.patches.load_state_dict(online.patches.state_dict())
            self._passes = None

    def warm_start(self, source: ValueNetwork, donors: np.ndarray) -> bool:
        """Take over the source's layers that fit, if that loses nothing of the user's. Says whether it did."""
        self._notice_given_weights()
        networks = networks_of(self.policy)
        is_frozen = not all(parameter.requires_grad for parameter in networks[0].parameters())
        if self.random_start is None or self.updates > _WARM_START_UPDATES or is_frozen:
            return False
        if not all(carry_fitting_layers(source, network, donors) for network in networks):
            return False
        self.random_start = checksum(self.policy)
        return True

    def _notice_given_weights(self) -> None:
        if not self.updates and self.random_start is not None and checksum(self.policy) != self.random_start:
            self.random_start = None

    def state_dict(self) -> State:
        own = {"updates": self.updates, "owed_updates": self.owed_updates, "random_start": self.random_start}
        return policy_state(self.policy) | own | {"unread_loss": self.unread_loss}

    def load_state_dict(self, state: State) -> None:
        load_policy_state(self.policy, state)
        self.updates, self.owed_updates = state["updates"], state["owed_updates"]
        self.random_start, self.unread_loss, self._passes = state["random_start"], state.get("unread_loss"), None

    def __getstate__(self) -> State:
        return vars(self) | {"_passes": None}  # a copy's closures would go on training the original


def checksum(policy: BasePolicy) -> float:
    return float(policy.parameters_to_vector().sum())


def is_finite(policy: BasePolicy) -> bool:
    return all(parameter.isfinite().all() for parameter in policy.parameters())


def policy_state(policy: BasePolicy) -> State:
    """Exact, where the policy's own ``state_dict`` folds a dueling head."""
    return {"tensors": _tensors(policy), "optimizer": policy.optimizer.state_dict()}


def load_policy_state(policy: BasePolicy, state: State) -> None:
    for name, tensor in _tensors(policy).items():
        tensor.copy_(state["tensors"][name])
    policy.optimizer.load_state_dict(state["optimizer"])


def _tensors(policy: BasePolicy) -> dict[str, th.Tensor]:
    return {name: tensor.detach() for name, tensor in chain(policy.named_parameters(), policy.named_buffers())}


def _batches_per_draw(replay: ReplayBuffer, batch_size: int) -> int:
    if not is_ordinary(replay) or replay.observation_space.shape is None:
        return 1  # a user's buffer may shape each batch
    values = batch_size * math.prod(replay.observation_space.shape)
    return min(max(_VALUES_PER_DRAW // values, 1), _BATCHES_PER_DRAW)
