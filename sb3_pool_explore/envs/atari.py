"""ale-py's native threaded emulators as an SB3 ``VecEnv``."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_pool_explore.envs.emulator import Emulator
from sb3_pool_explore.envs.games import game_spec
from sb3_pool_explore.envs.joystick import joystick, nearest_actions
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.system.limits import core_count


class AtariVecEnv(VecEnv):
    """What ``make_atari_env``, ``VecFrameStack`` and ``VecTransposeImage`` give together, on native threads.

    :param env_id: ``PongNoFrameskip-v4``, ``ALE/Pong-v5`` (sticky actions) or just ``Pong``.
    :param n_envs: Number of games played at once.
    :param frame_stack: Frames in an observation, which is channels-first.
    :param actions: Another joystick to play with, as in ``ActionRemap``.
    :param monitor_dir: A folder in which to log each whole game, in ``Monitor``'s format.
    :param noop_max: As in ``AtariWrapper``, like ``frame_skip``, ``screen_size``, ``terminal_on_life_loss`` and
        ``clip_reward``.
    :param full_action_space: As in ALE's env, like ``repeat_action_probability`` and
        ``max_num_frames_per_episode``. The last two default to the id's.
    """

    steps_in_halves = True  # `step` is only a shorter way to `step_async` and `step_wait`

    def __init__(
        self,
        env_id: str,
        n_envs: int = 1,
        *,
        frame_stack: int = 4,
        actions: str | Sequence[str] | None = None,
        monitor_dir: str | Path | None = None,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        full_action_space: bool = False,
        repeat_action_probability: float | None = None,
        max_num_frames_per_episode: int | None = None,
    ) -> None:
        self.spec = game_spec(env_id)
        if not isinstance(self.spec.kwargs["frameskip"], int):
            raise InputError(f"{env_id} skips a random number of frames. Use {self.spec.name}NoFrameskip-v4.")
        if min(n_envs, frame_stack) < 1:
            raise InputError(f"n_envs and frame_stack must be at least 1, not {n_envs} and {frame_stack}.")
        if repeat_action_probability is None:
            repeat_action_probability = self.spec.kwargs["repeat_action_probability"]
        self._emulators = [
            Emulator(
                self.spec.kwargs["game"],
                terminal_on_life_loss,
                noop_max=noop_max,
                frameskip=frame_skip,
                maxpool=frame_skip > 1,
                img_height=screen_size,
                img_width=screen_size,
                full_action_space=full_action_space,
                repeat_action_probability=repeat_action_probability,
                max_num_frames_per_episode=max_num_frames_per_episode or self.spec.kwargs["max_num_frames_per_episode"],
            )
            for _ in range(n_envs)
        ]
        self._meanings = joystick(actions or self._emulators[0].meanings)
        self._action_table = nearest_actions(self._meanings, self._emulators[0].meanings)
        self._clip_reward = clip_reward
        self._stacks = np.zeros((n_envs, frame_stack, screen_size, screen_size), np.uint8)
        self._background = ThreadPoolExecutor(1, "emulators")
        self._step: Future[VecEnvStepReturn] | None = None
        self._at_once, self._at_once_in_background = n_envs, max(core_count() // 2, 1)
        self.results_writer = None
        if monitor_dir is not None:
            header: dict[str, Any] = {"t_start": time.time(), "env_id": self.spec.id, "frame_skip": frame_skip}
            self.results_writer = ResultsWriter(str(Path(monitor_dir, "0")), header)
        self.n_stack = frame_stack
        self._game, self._frameskip = self.spec.kwargs["game"], frame_skip  # as on ALE's own env
        self.render_mode = None
        observations = spaces.Box(0, 255, self._stacks.shape[1:], np.uint8)
        super().__init__(n_envs, observations, spaces.Discrete(len(self._meanings)))

    def reset(self) -> np.ndarray:
        self._settle()
        self._stacks = np.zeros_like(self._stacks)
        for emulator, stack, seed in zip(self._emulators, self._stacks, self._seeds, strict=True):
            emulator.new_game(seed)
            stack[-1] = emulator.frame
        self._reset_seeds()
        return self._stacks

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        self._settle()
        return self._play(self._action_table[np.ravel(actions)].tolist())

    def step_async(self, actions: np.ndarray) -> None:
        """The games keep to half of the cores until ``step_wait``, and leave the rest for the caller's own work."""
        self._settle()
        self._at_once = self._at_once_in_background
        self._step = self._background.submit(self._play, self._action_table[np.ravel(actions)].tolist())

    def step_wait(self) -> VecEnvStepReturn:
        assert self._step is not None, "step_async comes first"
        self._at_once = self.num_envs
        return self._step.result()

    def _settle(self) -> None:
        """Let a step end that nobody waited for."""
        self._at_once = self.num_envs
        if self._step and not self._step.done():
            wait([self._step])

    def _play(self, actions: list[int]) -> VecEnvStepReturn:
        stacks, rewards = np.empty_like(self._stacks), np.zeros(self.num_envs, np.float32)
        dones, infos, sent = np.zeros(self.num_envs, bool), [], 0
        for env, (emulator, stack) in enumerate(zip(self._emulators, stacks, strict=True)):
            while sent < min(env + self._at_once, self.num_envs):
                self._emulators[sent].send(actions[sent])
                sent += 1
            stack[:-1] = self._stacks[env, 1:]
            rewards[env], dones[env], info = emulator.receive()
            stack[-1] = emulator.frame
            if dones[env]:
                info["terminal_observation"] = stack.copy()
                emulator.next_episode()
                stack[:-1], stack[-1] = 0, emulator.frame
            if self.results_writer and "episode" in info:
                self.results_writer.write_row(info["episode"])
            infos.append(info)
        self._stacks = stacks
        return stacks, np.sign(rewards) if self._clip_reward else rewards, dones, infos

    def close(self) -> None:
        self._background.shutdown()
        self._emulators.clear()
        if self.results_writer:
            self.results_writer.close()

    def get_action_meanings(self) -> list[str]:
        return list(self._meanings)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"The native Atari env has no Python envs to set {attr_name!r} on. Use make_atari_env.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # Whole games are reported as Monitor reports them, which is what evaluate_policy asks about.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def make_atari_vec_env(env_id: str, n_envs: int = 1, seed: int | None = None, **kwargs: Any) -> AtariVecEnv:
    """A fast Atari ``VecEnv`` that behaves as SB3's pipeline does.

    :param seed: Game i gets this plus i. The other arguments are those of :class:`~sb3_pool_explore.envs.AtariVecEnv`.
    """
    env = AtariVecEnv(env_id, n_envs, **kwargs)
    if seed is not None:
        env.seed(seed)
    return env
