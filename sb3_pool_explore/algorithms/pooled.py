"""A :class:`Pool`, joined to SB3's loop by its hooks."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor
from typing_extensions import Self

from sb3_pool_explore.algorithms.arguments import arguments_of
from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.envs.monitors import mark_logs
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.learning.exploration import let_go
from sb3_pool_explore.learning.passes import ImitationBatch
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.pool import Pool, Scoreboard, Strategy, UCB1Callback, make_strategy
from sb3_pool_explore.pool.lenders import Lenders
from sb3_pool_explore.pool.scoreboard import APPRENTICE, STAND_IN
from sb3_pool_explore.pool.summary import PoolSummary, log_pool
from sb3_pool_explore.pool.turns import Turns
from sb3_pool_explore.settings import Settings, as_list, layered
from sb3_pool_explore.sources import load_source
from sb3_pool_explore.system.files import File
from sb3_pool_explore.system.state import State

COPIES_KEY = "pool_copies"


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

    def next_task(self, env: GymEnv | str, **changes: Any) -> Self:
        """A new model for the next task of a curriculum, with these settings and this model added to this pool."""
        own = {"source": load_source(self), "name": "earlier task"}
        settings = arguments_of(self) | {"source_models": [own, *self.pool.members.wanted()]}
        return type(self)(policy=self.policy_class, env=env, **layered(settings, changes))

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
            self.pool.start(self.env, 0 if reset_num_timesteps else self.num_timesteps, self.learner)
            if self.pool.turns:
                mark_logs(self.env)
        self.pool.reopen_race(self.learner)
        self.cleanup.callback(lambda: self.pool.race.show(self.pool.board, self.learner))
        prepared = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self.pool.members.rehearse(self._raw_observations())
        self._prepare_race()
        return prepared

    def _prepare_race(self) -> None:
        assert self.env is not None and self.replay_buffer is not None
        pool = self.pool
        pool.board.opening = max(self._exploring_steps(), self.learning_starts, 1) if pool.has_race else 0
        pool.race.follow_rule(self.learner)
        sources = pool.members.fitted if pool.strategy.lend and not self.normalizes_observations else {}
        self._lenders = Lenders(sources, self.env, self.learner, self.replay_buffer, self.gamma)

    @property
    def best_policy(self) -> BasePolicy:
        """What ``predict`` and ``save`` use. Outside ``learn`` it is ``policy``, which within it is the learner's."""
        return self.pool.race.acting(self.pool.board, self.learner).policy

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        if (best := self.best_policy) is self.learner.policy:
            return super().predict(*args, **kwargs)
        own, self.policy = self.policy, best
        try:
            return super().predict(*args, **kwargs)
        finally:
            self.policy = own

    def _raw_observations(self) -> Observations:
        return self._last_obs if self._vec_normalize_env is None else self._last_original_obs

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.pool.turns = None

    def _own_callbacks(self) -> list[BaseCallback]:
        return [*super()._own_callbacks(), UCB1Callback()] if self.pool.turns else super()._own_callbacks()

    def _choose_actions(self, warming_up: bool, allowed: np.ndarray | None) -> np.ndarray:
        pool, board = self.pool, self.pool.board
        if pool.turns is None:
            return super()._choose_actions(warming_up, allowed)
        if board.opening:
            warming_up = board.own_steps < self.learning_starts
            if pool.turns.has_news:
                pool.race.review(board, self.learner, self._lenders)
                pool.dismiss_the_departed()
        self._note_rows(pool.turns)
        epsilons = pool.epsilons(self.exploration_rate, self.exploration_final_eps, warming_up)
        if self.held_exploration:  # no player is judged on the last one's hold
            let_go(self._holds, [turn.steps == 0 for turn in pool.turns.by_env])
        actions, greedy = self._explore(epsilons)
        pool.act(actions, greedy, self._raw_observations(), self._last_obs, allowed, self.learner)
        return actions

    def _note_rows(self, turns: Turns) -> None:
        pool, replay = self.pool, self.replay_buffer
        assert replay is not None
        if not pool.board.is_racing:
            pool.others_rows = None
            return
        if pool.others_rows is None or pool.others_rows.shape != replay.dones.shape:
            pool.others_rows = np.zeros(replay.dones.shape, bool)
        pool.others_rows[replay.pos] = ~turns.learner_plays()

    def _on_step(self) -> None:
        super()._on_step()
        board = self.pool.board
        if self.pool.turns and board.opening:
            self.exploration_rate = self.exploration_schedule(1 - board.own_steps / self._total_timesteps)
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
            if board.apprentice and self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
                self.pool.race.copies[APPRENTICE].follow_target(self.tau)

    def _update(self, count: int, batch_size: int) -> None:
        assert self.replay_buffer is not None
        pool, board, copies = self.pool, self.pool.board, self.pool.race.copies
        if pool.turns is None:
            return super()._update(count, batch_size)
        lesson = {"imitation": self._examples} if board.imitation and pool.demonstrations else {}
        if board.apprentice:
            self._train_one(copies[APPRENTICE], count, batch_size, **lesson)
        if not board.is_racing:
            self._train_one(self.learner, count, batch_size, **lesson)
        elif not board.learns_alone:
            self._train_one(self.learner, count, batch_size)
        elif board.learner.steps > self.learning_starts:
            self._train_one(self.learner, count, batch_size, left_out=pool.others_rows)
        if board.rehearses and pool.demonstrations:
            self._update_learning_rate(copies[STAND_IN].policy.optimizer)
            for _ in range(count):
                copies[STAND_IN].imitate(self.replay_buffer, self._examples(1, batch_size))

    def _log_loss(self) -> None:
        if self.pool.race.copies:
            self.pool.race.notice_divergence(self.pool.board)
            self.pool.dismiss_the_departed()
        super()._log_loss()

    def _examples(self, steps: int, batch_size: int) -> ImitationBatch:
        assert self.pool.demonstrations is not None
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
            with self.pool.race.showing(self.pool.board, self.learner):
                super().save(path, exclude, include)
        finally:
            del self.saved_pool

    def get_parameters(self) -> dict[str, dict]:
        """In a file, the copies' weights go with the optimiser's state, under a key that torch ignores."""
        parameters = super().get_parameters()
        if self.saved_pool and self.pool.race.copies:
            parameters["policy.optimizer"][COPIES_KEY] = self.pool.race.weights()
        return parameters

    def set_parameters(self, load_path_or_dict: Any, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(load_path_or_dict, *args, **kwargs)
        optimizer = load_path_or_dict.get("policy.optimizer", {}) if isinstance(load_path_or_dict, dict) else {}
        self.pool.race.load_weights(optimizer.get(COPIES_KEY), self.pool.board, self.learner)
        self.pool.dismiss_the_departed()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "source_models", "pool", "_lenders"]
