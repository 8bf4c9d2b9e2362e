"""A run's curve: its evaluations, and a trace of its loss, its training games and who played."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.runs.evaluation import Evaluator, Interrupted
from sb3_pool_explore.runs.snapshot import generators_kept
from sb3_pool_explore.runs.spec import RunSpec
from sb3_pool_explore.system.state import State

TRACE_POINTS = 50

_SCORING_SHARE = 0.02  # of the time, for the evaluations of a run that has no set number of them
_MOST_SHARE = 0.05  # of such a run's whole time, for one of them: a poor player may hide until the game's time limit
_STATE = ("evaluations", "trace", "first_step", "_losses", "_scoring_seconds")


class Recorder(BaseCallback):
    """Its clock stops for evaluations. It ends a run whose time is up."""

    model: BaseAlgorithm

    def __init__(
        self, spec: RunSpec, evaluator: Evaluator, is_stopping: Callable[[], bool], on_score: Callable[[float], None]
    ) -> None:
        super().__init__()
        self._spec, self._evaluator, self._is_stopping, self._on_score = spec, evaluator, is_stopping, on_score
        self.latest_loss: float | None = None
        self.evaluations: list[State] = []
        self.trace: list[State] = []
        self.first_step: int | None = None
        self._losses: list[float] = []
        self._scoring_seconds = self._earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._started

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by time."""
        first = self.first_step or 0
        by_steps = (self.model.num_timesteps - first) / max(self._spec.settings["n_timesteps"] - first, 1)
        return min(max(by_steps, self.seconds / (self._spec.seconds or math.inf)), 1)

    def _on_training_start(self) -> None:
        self._started = time.perf_counter()
        if self.first_step is None:
            self.first_step = self.num_timesteps
        self._points_passed = int(self.progress * TRACE_POINTS) if self._spec.evaluations == 0 else len(self.trace)

    def _on_rollout_start(self) -> None:
        if isinstance(self.model, FastQLearning):
            self.model.progress = self.progress
        if (loss := self.logger.name_to_value.pop("train/loss", None)) is not None:
            self.latest_loss = float(loss)
            self._losses.append(self.latest_loss)
        wanted = self._spec.evaluations
        if len(self.evaluations) <= min(self.progress * wanted, wanted - 1):
            with suppress(Interrupted):  # it is still due after a resume
                self.evaluate()

    def _on_step(self) -> bool:
        if self._points_passed + 1 <= self.progress * TRACE_POINTS:
            self._points_passed += 1
            self._trace()
        return self.seconds < (self._spec.seconds or math.inf)

    def evaluate(self) -> None:
        self._evaluate(len(self.evaluations) if self._spec.evaluations else 0, self._spec.eval_episodes)

    def _evaluate(self, trial: int, games: int, most_seconds: float = math.inf) -> list[float]:
        seconds, paused = self.seconds, time.perf_counter()

        def is_over() -> bool:
            return self._is_stopping() or time.perf_counter() - paused > most_seconds

        try:
            with generators_kept(self.model):
                scores = self._evaluator(self.model, trial, games, is_over)
            self._on_score(fmean(scores))
            self.evaluations.append({"step": self.model.num_timesteps, "seconds": seconds, "scores": scores})
            return scores
        finally:
            self._scoring_seconds += time.perf_counter() - paused
            self._started += time.perf_counter() - paused

    def _trace(self) -> None:
        """The score is of the learner's whole training games, if it plays best, or else of an evaluation."""
        assert self.model.ep_info_buffer is not None
        is_shown = getattr(self.model, "best_policy", self.model.policy) is self.model.policy
        scores = [game["r"] for game in self.model.ep_info_buffer if is_shown]
        has_time = self.progress < 1 and self._scoring_seconds <= _SCORING_SHARE * self.seconds
        if not self._spec.evaluations and has_time and (self.model._n_updates or not is_shown):
            with suppress(Interrupted):
                most_seconds = _MOST_SHARE * self.seconds / self.progress
                evaluated = self._evaluate(1 + len(self.trace), self._evaluator.env.num_envs, most_seconds)
                scores = scores or evaluated
        sources = self.model.pool.board.sources if isinstance(self.model, Pooled) else []
        point = {"step": self.num_timesteps, "loss": _mean(self._losses), "score": _mean(scores)}
        self.trace.append(point | {"source_steps": {source.name: source.steps for source in sources}})
        self._losses.clear()
        self.model.ep_info_buffer.clear()

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in _STATE} | {"seconds": self.seconds}

    def load_state_dict(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _STATE}, _earlier_seconds=state["seconds"])


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
