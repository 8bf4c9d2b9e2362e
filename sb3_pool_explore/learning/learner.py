"""The gradient step and the greedy action, each written once. A CPU calls them and a GPU replays them."""

from functools import reduce
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, PyTorchObs, ReplayBufferSamples

from sb3_pool_explore.learning.descent import Descent, FusedAdam
from sb3_pool_explore.learning.losses import Criterion, imitation_loss, select, td_pull, td_targets
from sb3_pool_explore.networks import graphs
from sb3_pool_explore.networks.forward import Binding, ValueNetwork, action_values, is_standard
from sb3_pool_explore.networks.weights import MeanKeeper


class Lesson(NamedTuple):
    """Observations, a teacher's actions on them, and the weight of imitating those."""

    observations: PyTorchObs
    actions: th.Tensor
    weight: th.Tensor


class Learner:
    """Runs a pair of Q-networks.

    :param criterion: Compares predicted values with their targets.
    :param double: Whether the online network chooses the next action, rather than the target network.
    :param dtype: The precision of a standard convolutional extractor. Other networks run as they are.
    :param centered: Whether each of the extractor's filters keeps its mean weight.
    """

    def __init__(
        self,
        online: ValueNetwork,
        target: ValueNetwork,
        optimizer: th.optim.Optimizer,
        *,
        criterion: Criterion,
        double: bool,
        max_grad_norm: float | None,
        dtype: th.dtype,
        centered: bool,
    ) -> None:
        # glibc keeps freed blocks up to the largest that it has seen. This spares every update its page faults.
        th.empty(30 * 2**20, dtype=th.uint8)
        self._network = online
        self._criterion, self._double = criterion, double
        self._standard = is_standard(online)
        fused = FusedAdam.suits(optimizer)
        self._descend = (FusedAdam if fused else Descent)(optimizer, max_grad_norm)
        self._keep_means = MeanKeeper(online) if centered else None
        self.graphed = self._standard and fused and graphs.uses_graphs(online.device)
        self._online, self._target = (Binding(network, dtype, reuse=not self.graphed) for network in (online, target))
        self.act, self._update = (graphs.graphed_if(self.graphed, call) for call in (self._act, self._gradient_steps))

    def update(
        self, samples: ReplayBufferSamples | DictReplayBufferSamples, steps: int, gamma: float, lesson: Lesson | None
    ) -> th.Tensor:
        """Take ``steps`` gradient steps, each on its share of the samples. Gives the sum of their TD losses."""
        self._descend.read_learning_rate()
        discounts = (1 - samples.dones) * (gamma if samples.discounts is None else samples.discounts)
        # The shape of `actions` tells the number of steps, so each number gets its own graph.
        actions = samples.actions.long().view(steps, -1, 1)
        rewards = samples.rewards.float()
        return self._update(samples.observations, actions, rewards, discounts, samples.next_observations, *lesson or ())

    def _set_training(self, training: bool) -> None:
        if not self._standard:
            self._network.set_training_mode(training)

    def _act(self, observations: PyTorchObs) -> th.Tensor:
        self._set_training(False)
        with th.no_grad():
            return action_values(self._online()(observations)).argmax(dim=1)

    def _gradient_steps(
        self,
        observations: PyTorchObs,
        actions: th.Tensor,
        rewards: th.Tensor,
        discounts: th.Tensor,
        next_observations: PyTorchObs,
        *lesson: Any,
    ) -> th.Tensor:
        with th.no_grad():  # the target network stands still, so one pass serves every step
            next_outputs = self._target()(next_observations)
        columns = (observations, rewards, discounts, next_observations, next_outputs, *lesson[:2])
        batches = zip(actions, *(_split(column, len(actions)) for column in columns), strict=True)
        return reduce(th.add, [self._gradient_step(*batch, *lesson[2:]) for batch in batches])

    def _gradient_step(
        self,
        actions: th.Tensor,
        observations: PyTorchObs,
        rewards: th.Tensor,
        discounts: th.Tensor,
        next_observations: PyTorchObs,
        next_outputs: th.Tensor,
        *lesson: Any,
    ) -> th.Tensor:
        online = self._online()
        with th.no_grad():
            self._set_training(False)  # choosing the next action must not move batch statistics
            chooser = action_values(online(next_observations) if self._double else next_outputs)
            targets = td_targets(rewards, discounts, next_outputs, chooser)
        self._set_training(True)
        predicted = select(online(observations), actions)
        loss = td_loss = self._criterion(predicted, targets)
        if lesson:
            seen, advised, weight = lesson
            loss = loss + weight * td_pull(predicted.detach(), targets) * imitation_loss(
                action_values(online(seen)), advised
            )
        self._descend(loss)
        self._online.expire()
        if self._keep_means:
            self._keep_means()
        return td_loss.detach()


def _split(column: Any, parts: int) -> Any:
    if parts == 1:
        return [column]
    if isinstance(column, dict):
        pieces = zip(*(tensor.chunk(parts) for tensor in column.values()), strict=True)
        return [dict(zip(column, piece, strict=True)) for piece in pieces]
    return column.chunk(parts)
