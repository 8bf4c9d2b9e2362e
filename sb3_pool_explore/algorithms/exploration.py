"""Epsilon-greedy exploration that is scheduled in steps."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule


class StepExploration(OffPolicyAlgorithm):
    """Mixin under which a resumed run never stretches epsilon's fall. A schedule that the user sets is left alone."""

    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_schedule: Schedule

    def __init__(self, *args: Any, exploration_steps: int | None = None, **kwargs: Any) -> None:
        self.exploration_steps = exploration_steps
        self._first_run_steps = 0
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._own_schedule = self.exploration_schedule

    def _setup_learn(
        self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        resumed = not reset_num_timesteps and self.num_timesteps > 0
        self._first_run_steps = (self._first_run_steps or self._total_timesteps) if resumed else total_timesteps
        end, callback = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)
        self._schedule_exploration(max(end, 1))
        return end, callback

    def _schedule_exploration(self, end: int) -> None:
        """SB3's schedules see the fraction of the whole run, so the fraction is set anew to give the same steps."""
        if self.exploration_schedule is self._own_schedule:
            steps = self.exploration_steps
            if steps is None:
                steps = round(self.exploration_fraction * self._first_run_steps)
            self.exploration_schedule = self._own_schedule = LinearSchedule(
                self.exploration_initial_eps, self.exploration_final_eps, max(steps, 1) / end
            )
        self.exploration_rate = self.exploration_schedule(1 - self.num_timesteps / end)

    def _explore(self, epsilon: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Random actions, and a mask of the envs that are to act greedily instead. Each env throws its own coin."""
        coins, dice = np.random.random((2, self.n_envs))
        return (dice * self.action_space.n).astype(np.int64), coins >= epsilon  # type: ignore[attr-defined]

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        if "exploration_fraction" in kwargs:
            kwargs.setdefault("exploration_steps", None)
        return super().load(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_own_schedule"]
