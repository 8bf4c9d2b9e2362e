"""The pool, joined to SB3's training loop by its hooks. It leaves the Q-networks to the other mixins."""

import inspect
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import obs_as_tensor

from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.errors import MissingFileError, unknown
from sb3_pool_explore.learning.learner import Lesson
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.pool import STRATEGIES, Scoreboard, Strategy, UCB1Callback
from sb3_pool_explore.pool.collector import Collector
from sb3_pool_explore.pool.summary import PoolSummary, log_pool
from sb3_pool_explore.sources import Source
from sb3_pool_explore.sources.loading import as_list, load_pool, missing_sources


class Pooled(FastQLearning):
    """Mixin that lets a pool of frozen policies explore.

    :param source_models: What :func:`load_source` takes, or a list of those; a folder of models; a glob; or
        ``"starter"``. An entry may be a dict of ``load_source``'s arguments.
    :param strategy: ``"adaptive"``, ``"thesis"`` or a :class:`Strategy`.
    :param strategy_kwargs: Arguments for a strategy that is given by name.
    """

    def __init__(
        self,
        *args: Any,
        source_models: Any = None,
        strategy: str | Strategy = "adaptive",
        strategy_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.source_models = as_list(source_models)
        self.strategy, self.strategy_kwargs = strategy, strategy_kwargs
        self.scoreboard = Scoreboard()
        self.collector: Collector | None = None
        self._sources: list[Source] | None = None
        self.saved_pool: dict[str, Any] | None = None
        if self.source_models:
            explicit = dict(zip(self._positional_names(), args, strict=False)) | kwargs
            if "exploration_fraction" in explicit:
                explicit["exploration_steps"] = None
            kwargs |= {key: value for key, value in self._strategy().defaults().items() if key not in explicit}
        super().__init__(*args, **kwargs)

    @classmethod
    def _positional_names(cls) -> list[str]:
        base = next(base for base in cls.__mro__ if base.__module__.startswith(("stable_baselines3", "sb3_contrib")))
        return list(inspect.signature(base).parameters)

    def pool_summary(self) -> PoolSummary:
        """A named tuple per source: name, episodes, steps, mean_return, share."""
        return PoolSummary(self.scoreboard)

    def _strategy(self) -> Strategy:
        if isinstance(self.strategy, Strategy):
            return self.strategy
        if self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)
        known = inspect.signature(STRATEGIES[self.strategy]).parameters
        for key in (self.strategy_kwargs or {}).keys() - known.keys():
            raise unknown(f"argument of the {self.strategy} strategy", key, known)
        return STRATEGIES[self.strategy](**self.strategy_kwargs or {})

    def _setup_model(self) -> None:
        self._strategy()
        super()._setup_model()
        self.source_models = as_list(self.source_models)
        if self.saved_pool is not None:  # a loaded model predicts without its sources
            self.scoreboard = Scoreboard.from_json(self.saved_pool["scoreboard"])
        elif self.env is not None:
            self.scoreboard.seat({source.name: source.actor.teaches for source in self._fitted_sources()})

    def _fitted_sources(self) -> list[Source]:
        assert self.env is not None
        if self._sources is None:
            wanted = self.source_models or self._saved_sources()
            self._sources = load_pool(wanted, self.env, self._strategy().extra_sources)
        dtype = compute_dtype(self.precision, self.device)
        seeds = self._generator().integers(2**32, size=len(self._sources)).tolist()
        return [
            source.fitted(self.env, self.device, dtype, seed) for source, seed in zip(self._sources, seeds, strict=True)
        ]

    def _saved_sources(self) -> list[dict[str, Any]]:
        recipes = self.saved_pool["sources"] if self.saved_pool else []
        if missing := missing_sources(recipes):
            raise MissingFileError(
                f"Training needs the model's sources, and these are missing: {', '.join(missing)}. Name the whole pool "
                f"again with {type(self).__name__}.load(path, env, source_models=[...]), or pass [] to go on alone."
            )
        return recipes

    def _generator(self) -> np.random.Generator:
        """The pool's own randomness. It follows the global seed without drawing from it."""
        state = np.random.get_state(legacy=False)["state"]
        return np.random.default_rng([*state["key"][:4], state["pos"], self.num_timesteps])

    def _setup_learn(
        self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        if self.env is not None and (reset_num_timesteps or self._last_obs is None or self.collector is None):
            sources = self._fitted_sources()
            if reset_num_timesteps:
                self.scoreboard = Scoreboard()
            collector = Collector(sources, self._strategy(), self.scoreboard, self.n_envs, self._generator())
            collector.shared_game[:] = self.num_timesteps > 0  # AtariWrapper's reset goes on with the last game
            self.collector = collector if sources else None
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _own_callbacks(self) -> list[BaseCallback]:
        return [UCB1Callback(), *super()._own_callbacks()] if self.collector else super()._own_callbacks()

    def _choose_actions(self, warming_up: bool) -> np.ndarray:
        collector = self.collector
        if collector is None:
            return super()._choose_actions(warming_up)
        if self.scoreboard.lender:
            self._take_loan(collector)
        self.scoreboard.epsilon = 1.0 if warming_up else self.exploration_rate
        own, theirs = collector.strategy.epsilons(self.scoreboard, self.exploration_rate, self.exploration_final_eps)
        actions, greedy = self._explore(np.where(collector.learner_plays, 1.0 if warming_up else own, theirs))
        raw = self._last_obs if self._vec_normalize_env is None else self._last_original_obs
        collector.act(actions, greedy, raw, self._last_obs)
        return self._fill_greedy(actions, greedy & collector.learner_plays)

    def _take_loan(self, collector: Collector) -> None:
        board = self.scoreboard
        name, board.lender = board.lender, None
        if name in collector.sources and not collector.is_in_a_rut(name) and self._borrow(collector.sources[name]):
            board.borrowed_from = name
            self._learner = None  # it holds the old filters' means

    def _lesson(self, steps: int, batch_size: int) -> Lesson | None:
        if self.collector is None or self.collector.lessons is None:
            return None
        observations, actions = self.collector.lessons.sample(steps * max(batch_size // 2, 1), self.collector.generator)
        weight = th.tensor(self.scoreboard.imitation, device=self.device)
        return Lesson(obs_as_tensor(observations, self.device), th.as_tensor(actions, device=self.device), weight)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        """Only games that the learner played whole count as its score."""
        if self.collector is not None:
            infos = [{} if shared else info for info, shared in zip(infos, self.collector.shared_game, strict=True)]
        super()._update_info_buffer(infos, dones)

    def dump_logs(self) -> None:
        if self.collector is not None:
            log_pool(self.scoreboard, self.logger)
        super().dump_logs()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.collector = None
        if self.source_models:  # "starter" depends on the game
            self._sources = None

    def save(self, *args: Any, **kwargs: Any) -> None:
        recipes = self.saved_pool["sources"] if self.saved_pool else []
        if self._sources is not None:
            recipes = [source.recipe | {"name": source.name} for source in self._sources]
        self.saved_pool = {"scoreboard": self.scoreboard.to_json(), "sources": recipes}
        super().save(*args, **kwargs)

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        """As SB3's. ``source_models=...`` replaces the pool; sources of the same name keep their records."""
        model = super().load(*args, **kwargs)
        if "source_models" in kwargs and model.saved_pool:
            model.saved_pool["sources"] = []
        return model

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "source_models", "scoreboard", "collector", "_sources"]
