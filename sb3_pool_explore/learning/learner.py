"""The owner of a policy's training: its updates, its starting weights and its state."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import reduce
from itertools import chain

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_parameters_by_name, obs_as_tensor, polyak_update
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn.utils import parameters_to_vector

from sb3_pool_explore.envs.masks import best_allowed
from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.learning.passes import ImitationBatch, Passes, UpdateRule
from sb3_pool_explore.learning.replay import is_ordinary
from sb3_pool_explore.learning.sampling import draw
from sb3_pool_explore.networks.compact import CompactCNN
from sb3_pool_explore.networks.forward import networks_of
from sb3_pool_explore.system.state import State

_VALUES_PER_DRAW = 2_000_000  # several batches are drawn at once, but no more than stay in the cache
_BATCHES_PER_DRAW = 32
_FITTING_SAMPLES = 512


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

    def act(
        self, actions: np.ndarray, observations: Observations, acting: np.ndarray, allowed: np.ndarray | None
    ) -> None:
        """Write the greedy actions of the envs where ``acting`` is true."""
        if count := np.count_nonzero(acting):
            is_whole = self.graphed or count == len(acting)  # a graph has one shape
            values = self._values(observations)[acting] if is_whole else self._values(take(observations, acting))
            actions[acting] = best_allowed(values, None if allowed is None else allowed[acting])

    def _values(self, observations: Observations) -> np.ndarray:
        return self.passes.values(obs_as_tensor(observations, self._device)).cpu().numpy()

    def train(
        self,
        replay: ReplayBuffer,
        normalizer: VecNormalize | None,
        batch_size: int,
        gamma: float,
        count: int,
        imitation: Callable[[int, int], ImitationBatch | None] = lambda *_: None,
        left_out: np.ndarray | None = None,
    ) -> None:
        """Make ``count`` updates.

        :param imitation: Gives examples to imitate, if any, for a number of updates and a batch size.
        :param left_out: A mask of the replay's transitions that are not to be learned from.
        """
        self._notice_given_weights()
        if not self.updates:
            self._fit_first_layer(replay)
        if self.passes.is_outdated():
            self._passes = None
        per_draw, losses = _batches_per_draw(replay, batch_size), []
        for done in range(0, count, per_draw):
            steps = min(per_draw, count - done)
            samples, forbidden = draw(replay, steps * batch_size, normalizer, left_out, self.rule.masked)
            losses.append(self.passes.update(samples, forbidden, steps, gamma, imitation(steps, batch_size)) / count)
        self.updates += count
        self.unread_loss = reduce(th.add, losses)

    def imitate(self, replay: ReplayBuffer, examples: ImitationBatch) -> None:
        if not self.updates:
            self._fit_first_layer(replay)
        self.updates += 1
        self.unread_loss = self.passes.imitate(examples)

    def read_loss(self) -> float | None:
        """That of the latest updates, once. It waits for the GPU."""
        loss, self.unread_loss = self.unread_loss, None
        return None if loss is None else loss.item()

    def _fit_first_layer(self, replay: ReplayBuffer) -> None:
        online, target = (network.features_extractor for network in networks_of(self.policy))
        if isinstance(online, CompactCNN) and isinstance(target, CompactCNN) and online.patches.is_new():
            online.patches.fit(replay.sample(_FITTING_SAMPLES).observations)
            target.patches.load_state_dict(online.patches.state_dict())
            self._passes = None

    def may_borrow(self) -> bool:
        """Whether a source's weights could take the place of its own with no loss to the user."""
        self._notice_given_weights()
        return self.random_start is not None and not any(self.frozen())

    def frozen(self) -> list[bool]:
        return [not parameter.requires_grad for parameter in networks_of(self.policy)[0].parameters()]

    def copy(self, tensors: State | None = None) -> "Learner":
        """One with a policy and an optimiser of its own, and these weights if any are given."""
        twin = Learner(deepcopy(self.policy), self.rule, random_start=None)
        if tensors:
            _load_tensors(twin.policy, tensors)
        return twin

    def take_over(self, twin: "Learner") -> None:
        """Go on from where a copy has got to. The copy is spent."""
        exchange_weights(self.policy, twin.policy)
        for own, theirs in zip(self.policy.parameters(), twin.policy.parameters(), strict=True):
            if theirs in twin.policy.optimizer.state:
                self.policy.optimizer.state[own] = twin.policy.optimizer.state[theirs]
        self._passes = None

    def follow_target(self, tau: float) -> None:
        """Move the target network as SB3 moves the model's own."""
        online, target = networks_of(self.policy)
        polyak_update(online.parameters(), target.parameters(), tau)
        polyak_update(*(get_parameters_by_name(one, ["running_"]) for one in (online, target)), 1.0)  # type: ignore[call-arg,arg-type]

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
    """Of the online network alone, since a target that trails it drifts by rounding."""
    return float(parameters_to_vector(networks_of(policy)[0].parameters()).detach().cpu().numpy().sum())


def is_finite(policy: BasePolicy) -> bool:
    return all(parameter.isfinite().all() for parameter in policy.parameters())


def policy_state(policy: BasePolicy) -> State:
    """Exact, where the policy's own ``state_dict`` folds a dueling head."""
    return {"tensors": tensors_of(policy), "optimizer": policy.optimizer.state_dict()}


def load_policy_state(policy: BasePolicy, state: State) -> None:
    _load_tensors(policy, state["tensors"])
    policy.optimizer.load_state_dict(state["optimizer"])


def _load_tensors(policy: BasePolicy, tensors: State) -> None:
    for name, tensor in tensors_of(policy).items():
        tensor.copy_(tensors[name])


def exchange_weights(one: BasePolicy, other: BasePolicy) -> None:
    """Through ``data``, so that passes that are ready stay valid once the weights are back."""
    for first, second in zip(tensors_of(one).values(), tensors_of(other).values(), strict=True):
        held = first.clone()
        first.data.copy_(second)
        second.data.copy_(held)


def tensors_of(policy: BasePolicy) -> dict[str, th.Tensor]:
    return {name: tensor.detach() for name, tensor in chain(policy.named_parameters(), policy.named_buffers())}


def _batches_per_draw(replay: ReplayBuffer, batch_size: int) -> int:
    if not is_ordinary(replay) or replay.observation_space.shape is None:
        return 1  # a user's buffer may shape each batch
    values = batch_size * math.prod(replay.observation_space.shape)
    return min(max(_VALUES_PER_DRAW // values, 1), _BATCHES_PER_DRAW)
