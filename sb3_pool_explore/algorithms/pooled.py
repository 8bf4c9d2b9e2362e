"""A :class:`Pool`, joined to SB3's loop by its hooks."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.envs.monitors import mark_logs
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.learning.passes import ImitationBatch
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.pool import Pool, Scoreboard, Strategy, UCB1Callback, make_strategy
from sb3_pool_explore.pool.summary import PoolSummary, log_pool
from sb3_pool_explore.settings import Settings, as_list, layered
from sb3_pool_explore.system.files import File
from sb3_pool_explore.system.state import State


class Pooled(FastQLearning):
    """Mixin that lets a pool of frozen policies explore.

    :param source_models: What :func:`load_source` takes, or a list of those; a folder of models; a glob; or
        ``"starter"``. An entry may be a dict of ``load_source``'s arguments. Given to ``load``, it replaces the
        saved pool, and sources that are the same keep their records.
    :param strategy: ``"adaptive"``, ``"thesis"`` or a :class:`Strategy`.
    :param strategy_kwargs: Arguments for a strategy that is given by name.
    """

    pool: Pool
    saved_pool: State | None = None  # the pool's part of a model file, on its way in or out

    def __init__(
        self, *, source_models: list | None, strategy: str | Strategy, strategy_kwargs: Settings | None, **others: Any
    ) -> None:
        self.source_models, self.strategy, self.strategy_kwargs = source_models, strategy, strategy_kwargs
        super().__init__(**others)

    def _completed(self, given: Settings) -> Settings:
        if given.get("source_models") is not None:
            given = given | {"source_models": as_list(given["source_models"])}
        if given.get("source_models"):
            strategy = make_strategy(given.get("strategy", "adaptive"), given.get("strategy_kwargs"))
            given = layered(strategy.defaults(), given)
        return super()._completed(given)

    @classmethod
    def _completed_overrides(cls, given: Settings) -> Settings:
        if "source_models" in given:
            given = given | {"source_models": as_list(given["source_models"])}
        return super()._completed_overrides(given)

    @property
    def scoreboard(self) -> Scoreboard:
        return self.pool.board

    def pool_summary(self) -> PoolSummary:
        """A named tuple per source: name, episodes, steps, mean_return, share."""
        return PoolSummary(self.pool.board)

    def _setup_model(self) -> None:
        saved = vars(self).pop("saved_pool", None)
        self.pool = Pool(make_strategy(self.strategy, self.strategy_kwargs), self.source_models, saved)
        super()._setup_model()
        if self.env is not None and self.source_models is not None:
            self._fit_pool()

    def _fit_pool(self) -> None:
        assert self.env is not None
        self.pool.fit(self.env, self.device, compute_dtype(self.precision, self.device), self.action_space)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is not None and (reset_num_timesteps or self._last_obs is None or self.pool.turns is None):
            self.pool.strategy = make_strategy(self.strategy, self.strategy_kwargs)
            self._fit_pool()
            self.pool.start(self.env, 0 if reset_num_timesteps else self.num_timesteps)
            if self.pool.turns:
                mark_logs(self.env)
        prepared = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self.pool.members.rehearse(self._raw_observations())
        return prepared

    def _raw_observations(self) -> Observations:
        return self._last_obs if self._vec_normalize_env is None else self._last_original_obs

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.pool.turns = None

    def _own_callbacks(self) -> list[BaseCallback]:
        return [*super()._own_callbacks(), UCB1Callback()] if self.pool.turns else super()._own_callbacks()

    def _choose_actions(self, warming_up: bool) -> np.ndarray:
        pool = self.pool
        if pool.turns is None:
            return super()._choose_actions(warming_up)
        self._offer_warm_start()
        learner_plays = pool.turns.learner_plays()
        epsilons = pool.epsilons(learner_plays, self.exploration_rate, self.exploration_final_eps, warming_up)
        actions, greedy = self._explore(epsilons)
        pool.act(actions, greedy, self._raw_observations(), self._last_obs)
        return self._fill_greedy(actions, greedy & learner_plays)

    def _offer_warm_start(self) -> None:
        source = self.pool.warm_start_source()
        if source is None or source.actor.value_network is None:
            return
        assert self.env is not None and source.view is not None
        sees_alike = not (self.normalizes_observations or source.view.changes_values)
        if sees_alike and self.learner.warm_start(source.actor.value_network, source.donors(self.env)):
            self.pool.board.borrowed_from = source.name

    def _imitation_batch(self, steps: int, batch_size: int) -> ImitationBatch | None:
        if self.pool.demonstrations is None:
            return None
        observations, actions = self.pool.demonstrations.sample(steps * max(batch_size // 2, 1), self.pool.generator)
        weight = th.tensor(float(self.pool.board.imitation), device=self.device)
        return ImitationBatch(
            obs_as_tensor(observations, self.device), th.as_tensor(actions, device=self.device), weight
        )

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        """Only games that the learner played whole count as its score."""
        if self.pool.turns:
            infos = [{} if shared else info for info, shared in zip(infos, self.pool.turns.shared_games, strict=True)]
        super()._update_info_buffer(infos, dones)

    def dump_logs(self) -> None:
        if self.pool.turns:
            log_pool(self.pool.board, self.logger)
        super().dump_logs()

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        self.saved_pool = self.pool.to_json()
        try:
            super().save(path, exclude, include)
        finally:
            del self.saved_pool

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "source_models", "pool"]
