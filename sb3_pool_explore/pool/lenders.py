"""Which sources have weights that the learner could start from, and which to try when none of them scores."""

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.learning.learner import Learner
from sb3_pool_explore.learning.losses import discounts_of, select
from sb3_pool_explore.networks.forward import networks_of, values_of
from sb3_pool_explore.networks.weights import fitting_weights
from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.sources import Source

_SAMPLES = 512
_LEAST_FORESIGHT = 0.15  # over three standard errors
_MOST_ERROR = 0.4  # TD error over value. Models of a like task have 0.2 or less, and others 0.5 or more


class Lenders:
    """For one ``learn``.

    :param sources: Those that may lend, fitted to the env.
    """

    def __init__(
        self, sources: dict[str, Source], env: VecEnv, learner: Learner, replay: ReplayBuffer, gamma: float
    ) -> None:
        self._learner, self._replay, self._gamma, self._env = learner, replay, gamma, env
        self._sources = {name: one for name, one in sources.items() if one.view and not one.view.changes_values}
        self._fits: dict[str, bool] = {}

    def _weights(self, name: str) -> dict[str, th.Tensor]:
        source = self._sources.get(name)
        if source is None or source.actor.value_network is None:
            return {}
        return fitting_weights(
            source.actor.value_network, networks_of(self._learner.policy)[0], source.donors(self._env)
        )

    def fits(self, source: Player) -> bool:
        if source.name not in self._fits:
            self._fits[source.name] = bool(self._weights(source.name))
        return self._fits[source.name] and self._learner.may_borrow()

    def _is_whole(self, weights: dict[str, th.Tensor]) -> bool:
        return len(weights) == len(networks_of(self._learner.policy)[0].state_dict())

    def lend(self, source: Player, copy: Learner) -> bool:
        """Give a copy the source's layers, up to the first that does not fit. Says whether it now plays alike."""
        weights = self._weights(source.name)
        for network in networks_of(copy.policy):
            network.load_state_dict(weights, strict=False)
        copy.policy.optimizer.state.clear()
        fitted = self._sources[source.name]
        assert fitted.table is not None
        donors = fitted.donors(self._env).tolist()  # of actions with one donor, the copy takes the first
        taken = [donors.index(own) if own in donors else None for own in range(len(fitted.table))]
        return self._is_whole(weights) and taken == fitted.table.tolist()

    def most_promising(self, board: Scoreboard) -> Player | None:
        """The source whose values best foresee what actions do here, if any does. Each is judged once."""
        scores = board.foresight
        if self._learner.updates and (new := [name for name in self._sources if name not in scores]):
            samples = self._replay.sample(_SAMPLES)
            scores |= {name: self._judge(name, samples) for name in new}
        able = [
            source for source in board.sources if scores.get(source.name, 0) > _LEAST_FORESIGHT and self.fits(source)
        ]
        return max(able, key=lambda source: scores[source.name], default=None)

    @th.no_grad()
    def _judge(self, name: str, samples: ReplayBufferSamples) -> float:
        """How well its liking for an action goes with what came of it, or 0 if its values are of another task."""
        if not (self._learner.may_borrow() and self._is_whole(self._weights(name))):
            return 0.0
        source = self._sources[name]
        network, donors = source.actor.value_network, th.as_tensor(source.donors(self._env))
        assert network is not None
        now, then = (values_of(network, one)[:, donors] for one in (samples.observations, samples.next_observations))
        targets = samples.rewards + discounts_of(samples, self._gamma) * then.amax(dim=1, keepdim=True)
        taken, usual = select(now, samples.actions.long()), now.mean(dim=1, keepdim=True)
        if (targets - taken).abs().mean() > _MOST_ERROR * now.abs().mean():
            return 0.0
        return float(th.corrcoef(th.cat([taken - usual, targets - usual], dim=1).T)[0, 1].nan_to_num())
