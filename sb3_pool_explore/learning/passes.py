"""The gradient step and the pass for acting, each written once. A CPU calls them and a GPU replays them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.learning.losses import (
    Criterion,
    action_gaps,
    discounts_of,
    forbidden_loss,
    imitation_loss,
    select,
    td_pull,
    td_targets,
    without,
)
from sb3_pool_explore.learning.optimizers import FusedAdamStep, OptimizerStep
from sb3_pool_explore.networks.forward import Binding, action_values, is_standard, networks_of
from sb3_pool_explore.networks.graphs import Graphs, uses_graphs
from sb3_pool_explore.networks.histogram import HistogramNetwork
from sb3_pool_explore.networks.weights import filters_of, means_kept, steps_orthogonalized, trainable_layers


@dataclass(frozen=True)
class UpdateRule:
    """How a gradient step is taken.

    :param criterion: Compares predicted values with their targets.
    :param double: Whether the online network chooses the next action, rather than the target network.
    :param dtype: The precision of a standard convolutional extractor. Other networks run as they are.
    :param centered: Whether each of the extractor's filters keeps its mean weight.
    :param orthogonal: Whether the steps of the extractor's layers are orthogonalised.
    :param advantage_learning: The share of an action's gap to the best that is taken off its target.
    :param masked: Whether each transition comes with the actions that were forbidden before and after it.
    """

    criterion: Criterion
    double: bool
    max_grad_norm: float | None
    dtype: th.dtype
    centered: bool
    orthogonal: bool
    advantage_learning: float
    masked: bool


class ImitationBatch(NamedTuple):
    """Observations, a teacher's actions on them, and the weight of imitating those."""

    observations: Observations
    actions: th.Tensor
    weight: th.Tensor


class Passes:
    """A policy's passes, made ready for its present tensors. It holds no state, so it can be dropped at any time."""

    def __init__(self, policy: BasePolicy, rule: UpdateRule) -> None:
        # glibc keeps freed blocks up to the largest that it has seen. This spares every update its page faults.
        th.empty(30 * 2**20, dtype=th.uint8)
        self._policy, self._rule = policy, rule
        self._network, target = networks_of(policy)
        self._values = partial(action_values, self._network)
        self._standard = is_standard(self._network)
        self.graphs: Graphs | None = None
        if FusedAdamStep.suits(policy.optimizer):
            fused = FusedAdamStep(policy.optimizer, rule.max_grad_norm)
            self._optimize: OptimizerStep = fused
            if self._standard and uses_graphs(policy.device):
                self.graphs = Graphs(policy.device, fused.changed_tensors)
        else:
            self._optimize = OptimizerStep(policy.optimizer, rule.max_grad_norm)
        layers = trainable_layers(self._network.features_extractor)
        self._centered = [filters_of(layer) for layer in layers if rule.centered]
        self._orthogonal = [filters_of(layer) for layer in layers if rule.orthogonal]
        self._online = Binding(self._network, rule.dtype, reuse=self.graphs is None)
        self._target = Binding(target, rule.dtype, reuse=self.graphs is None)
        self._optimizer_state, self._layout = policy.optimizer.state, self._present_layout()

    def is_outdated(self) -> bool:
        """Whether a layer has been frozen, thawed or given other memory, or the optimiser has been changed."""
        return self._policy.optimizer.state is not self._optimizer_state or self._present_layout() != self._layout

    def _present_layout(self) -> list[object]:
        groups = self._policy.optimizer.param_groups
        options = [[group.get(key) for key in ("betas", "eps", "weight_decay")] for group in groups]
        return [options, *((p.requires_grad, p.data_ptr()) for group in groups for p in group["params"])]

    def values(self, observations: Observations) -> th.Tensor:
        return self._run(self._action_values, observations)

    def update(
        self,
        samples: ReplayBufferSamples | DictReplayBufferSamples,
        forbidden: th.Tensor | None,
        steps: int,
        gamma: float,
        imitation: ImitationBatch | None,
    ) -> th.Tensor:
        """Take ``steps`` gradient steps, each on its share of the samples. Gives the sum of their TD losses."""
        self._optimize.read_learning_rate()
        discounts = discounts_of(samples, gamma)
        # The shape of `actions` tells the number of steps, so each number gets its own graph.
        actions = samples.actions.long().view(steps, -1, 1)
        transitions = actions, samples.observations, samples.rewards.float(), discounts, samples.next_observations
        masks = () if forbidden is None else (forbidden,)
        return self._run(self._gradient_steps, *transitions, *masks, *imitation or ())

    def imitate(self, examples: ImitationBatch) -> th.Tensor:
        """Take a gradient step of imitation alone. Gives its loss."""
        self._optimize.read_learning_rate()
        return self._run(self._imitation_step, examples.observations, examples.actions)

    def _imitation_step(self, observations: Observations, advised: th.Tensor) -> th.Tensor:
        self._set_training(True)
        loss = imitation_loss(self._values(self._online()(observations)), advised)
        self._descend(loss)
        return loss.detach()

    def _descend(self, loss: th.Tensor) -> None:
        with means_kept(self._centered), steps_orthogonalized(self._orthogonal):
            self._optimize(loss)
        self._online.expire()

    def _run(self, function: Callable[..., th.Tensor], *inputs: Observations) -> th.Tensor:
        return function(*inputs) if self.graphs is None else self.graphs.run(function, *inputs)

    def _set_training(self, training: bool) -> None:
        if not self._standard:
            self._network.set_training_mode(training)

    def _action_values(self, observations: Observations) -> th.Tensor:
        self._set_training(False)
        with th.no_grad():
            return self._values(self._online()(observations))

    def _gradient_steps(
        self,
        actions: th.Tensor,
        observations: Observations,
        rewards: th.Tensor,
        discounts: th.Tensor,
        next_observations: Observations,
        *extras: th.Tensor,
    ) -> th.Tensor:
        """The extras are the masks, if the rule has them, and then any :class:`ImitationBatch`."""
        with th.no_grad():  # the target network stands still, so one pass serves every step
            next_outputs = self._target()(next_observations)
        columns = (observations, rewards, discounts, next_observations, next_outputs, *extras[: self._rule.masked + 2])
        batches = zip(actions, *(_split(column, len(actions)) for column in columns), strict=True)
        return reduce(th.add, [self._gradient_step(*batch, *extras[self._rule.masked + 2 :]) for batch in batches])

    def _gradient_step(
        self,
        actions: th.Tensor,
        observations: Observations,
        rewards: th.Tensor,
        discounts: th.Tensor,
        next_observations: Observations,
        next_outputs: th.Tensor,
        *extras: th.Tensor,
    ) -> th.Tensor:
        online, imitation = self._online(), extras[self._rule.masked :]
        forbidden, next_forbidden = extras[0].unbind(1) if self._rule.masked else (None, None)
        with th.no_grad():
            self._set_training(False)  # choosing the next action must not move batch statistics
            chooser = self._values(online(next_observations) if self._rule.double else next_outputs)
            targets = td_targets(rewards, discounts, self._as_returns(next_outputs), without(next_forbidden, chooser))
        self._set_training(True)
        outputs = online(observations)
        if self._rule.advantage_learning:
            targets -= self._rule.advantage_learning * action_gaps(self._values(outputs.detach()), actions, forbidden)
        predicted = select(outputs, actions)
        loss = td_loss = self._rule.criterion(predicted, targets)
        if forbidden is not None:
            loss = loss + forbidden_loss(self._values(outputs), forbidden)
        if imitation:
            seen, advised, weight = imitation
            pull = weight * td_pull(select(self._as_returns(outputs.detach()), actions), targets)
            loss = loss + pull * imitation_loss(self._values(online(seen)), advised)
        self._descend(loss)
        return td_loss.detach()

    def _as_returns(self, outputs: th.Tensor) -> th.Tensor:
        """Values and quantiles are in the units of reward already."""
        return self._values(outputs) if isinstance(self._network, HistogramNetwork) else outputs


def _split(column: Observations, parts: int) -> list[Observations]:
    if parts == 1:
        return [column]
    if isinstance(column, dict):
        pieces = {key: tensor.chunk(parts) for key, tensor in column.items()}
        return [take(pieces, part) for part in range(parts)]
    return column.chunk(parts)
