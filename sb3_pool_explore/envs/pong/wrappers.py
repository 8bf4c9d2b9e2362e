"""The distance reward on one Gymnasium env, from its RAM, and on a ``VecEnv``, from its pixels."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.envs.pong import positions
from sb3_pool_explore.envs.pong.rewards import BONUS_KEY, DistanceReward
from sb3_pool_explore.errors import InputError


def _check_pong(rom: str | None) -> None:
    if rom != "pong":
        raise InputError(f"Distance rewards work only on Pong, and this env is {rom or 'not Atari'}. Leave them out.")


class PongDistanceReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Rewards the agent for the distance between its paddle and the ball. See :class:`DistanceReward` for arguments.

    ``info["distance"]`` is from centre to centre in screen pixels, or NaN when there is no ball. Put this wrapper
    outside ``AtariWrapper``. It adds a ``Monitor`` inside itself if there is none, so scores stay the game's own.
    """

    def __init__(self, env: gym.Env, metric: str = DistanceReward.metric, **kwargs: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, metric=metric, **kwargs)
        _check_pong(getattr(env.unwrapped, "_game", None))
        super().__init__(env if is_wrapped(env, Monitor) else Monitor(env))
        self.distance_reward = DistanceReward(metric, **kwargs)

    def follow_run(self, step: int, gamma: float) -> None:
        self.distance_reward.follow(step, gamma)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self.distance_reward.reset(1)
        return observation, info | {"distance": np.nan}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        now = positions.from_ram(self.unwrapped.ale.getRAM())  # type: ignore[attr-defined]
        (distance,), (bonus,) = self.distance_reward(now, np.array([reward]), np.array([terminated]), np.array([False]))
        info = info | {"distance": float(distance), BONUS_KEY: float(bonus)}
        return observation, float(reward) + float(bonus), terminated, truncated, info


class VecPongDistanceReward(VecEnvWrapper):
    """:class:`PongDistanceReward` for a ``VecEnv`` of 84x84 grey frames, such as ``make_atari_vec_env``'s."""

    def __init__(self, venv: VecEnv, metric: str = DistanceReward.metric, **kwargs: Any) -> None:
        _check_pong(atari_rom(venv))
        shape = venv.observation_space.shape or ()
        if len(shape) != 3 or (84, 84) not in (shape[:2], shape[1:]):
            raise InputError(f"Distances are read from 84x84 frames, not {shape}. Use PongDistanceReward on each env.")
        super().__init__(venv)
        self._stack_axis = -3 if shape[1:] == (84, 84) else -1
        self.distance_reward = DistanceReward(metric, **kwargs)

    def reset(self) -> VecEnvObs:
        self.distance_reward.reset(self.num_envs)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        frames, terminated = np.take(observations, -1, self._stack_axis), dones.copy()  # type: ignore[arg-type]
        for env in np.flatnonzero(dones):
            frames[env] = np.take(infos[env]["terminal_observation"], -1, self._stack_axis)
            terminated[env] = not infos[env].get("TimeLimit.truncated")
        distances, bonuses = self.distance_reward(positions.from_frames(frames), rewards, terminated, dones)
        for info, distance, bonus in zip(infos, distances.tolist(), bonuses.tolist(), strict=True):
            info["distance"], info[BONUS_KEY] = distance, bonus
        return observations, (rewards + bonuses).astype(np.float32), dones, infos
