"""Lets other work run while the envs step."""

from collections.abc import Callable

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


class Overlapped(VecEnvWrapper):
    """Calls ``work`` between the two halves of each step. No callback runs then, so none sees the work half done."""

    def __init__(self, venv: VecEnv, work: Callable[[], None]) -> None:
        super().__init__(venv)
        self._work = work

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        if type(self.venv).step is not VecEnv.step and not getattr(type(self.venv), "steps_in_halves", False):
            self._work()  # its own `step` may do more than the two halves
            return self.venv.step(actions)
        self.venv.step_async(actions)
        try:
            self._work()
        finally:  # a subprocess whose answer is left unread stays a step behind
            result = self.venv.step_wait()
        return result

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()
