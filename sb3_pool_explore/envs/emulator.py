"""One Atari emulator on its own native thread, with the episode rules of SB3's ``AtariWrapper``."""

import time
from typing import Any

import cv2
import numpy as np
from ale_py.vector_env import AtariVectorEnv

# In these games ALE's grey palette is not the grey of its colours, which is what SB3 shows.
GREY_FROM_COLOUR = frozenset({"air_raid"})


class Emulator:
    """An ale-py vector env of size one.

    ale-py steps all of a vector's games together, but after a lost life SB3 gives that game alone three more
    steps. A vector per game allows that, and the games still run in parallel between ``send`` and ``receive``.
    """

    def __init__(self, rom: str, terminal_on_life_loss: bool, **emulator_kwargs: Any) -> None:
        self._in_colour = rom in GREY_FROM_COLOUR
        self._ale: Any = AtariVectorEnv(
            rom,
            num_envs=1,
            num_threads=1,
            stack_num=1,
            grayscale=not self._in_colour,
            reward_clipping=False,
            use_fire_reset=False,
            **emulator_kwargs,
        ).ale
        self._terminal_on_life_loss = terminal_on_life_loss
        self._started = time.time()
        self.meanings = tuple(action.name for action in self._ale.get_action_set())
        self._game_over, self._unread = True, False

    def send(self, action: int) -> None:
        self._drop_unread_step()
        self._unread = True
        self._ale.send([action], [1.0])

    def receive(self) -> tuple[float, bool, dict[str, Any]]:
        """Wait for the step that was sent. Gives the raw reward, whether the episode ended, and SB3's info."""
        self._unread = False
        screens, rewards, terminated, truncated, status = self._ale.recv()
        lives_before, reward = self._lives, float(rewards[0])
        self._observe(screens, status)
        self._score += reward
        self._game_over = bool(terminated[0] or truncated[0])
        life_lost = self._terminal_on_life_loss and 0 < self._lives < lives_before
        info: dict[str, Any] = {"lives": self._lives, "TimeLimit.truncated": bool(truncated[0]) and not life_lost}
        if self._game_over:
            frames = int(status["episode_frame_number"][0])
            info["episode"] = {"r": self._score, "l": frames, "t": round(time.time() - self._started, 6)}
        return reward, self._game_over or life_lost, info

    def new_game(self, seed: int | None = None) -> None:
        self._reset(seed)
        self._press_fire()

    def next_episode(self) -> None:
        """Go on with the next life, or start a new game after the last."""
        self._skip_life_end()
        self._press_fire()

    def _drop_unread_step(self) -> None:
        """Ctrl-C can fall between ``send`` and ``receive``, and ale-py would then stay a step behind."""
        if self._unread:
            self.receive()

    def _reset(self, seed: int | None = None) -> None:
        self._drop_unread_step()
        self._observe(*self._ale.reset([0], [-1 if seed is None else int(seed) % 2**31]))
        self._score, self._game_over = 0.0, False

    def _observe(self, screens: np.ndarray, status: dict[str, np.ndarray]) -> None:
        self.frame = cv2.cvtColor(screens[0, 0], cv2.COLOR_RGB2GRAY) if self._in_colour else screens[0, 0]
        self._lives = int(status["lives"][0])

    def _step_ends_episode(self, action: int) -> bool:
        self.send(action)
        return self.receive()[1]

    def _skip_life_end(self) -> None:
        if not self._game_over:
            self._step_ends_episode(0)
        if self._game_over:
            self._reset()

    def _press_fire(self) -> None:
        if "FIRE" in self.meanings:
            for action in (1, 2):
                if self._step_ends_episode(action):
                    self._skip_life_end()
