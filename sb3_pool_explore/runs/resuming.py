"""Checkpoints that let a stopped run go on as if it had not been."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Protocol

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.envs.episodes import record_episodes
from sb3_pool_explore.errors import InputError, check_format
from sb3_pool_explore.learning.journal import ReplayJournal
from sb3_pool_explore.learning.learner import is_finite
from sb3_pool_explore.learning.replay import replay_of
from sb3_pool_explore.runs.snapshot import identity, load_model_state, model_state
from sb3_pool_explore.system.files import locked, remove_partial_files
from sb3_pool_explore.system.signals import StopRequest, deferred_signals
from sb3_pool_explore.system.state import State, load_state, save_state

FORMAT_VERSION = 1
STATE_FILE = "state"

_TIME_SHARE = 0.02  # the most that checkpoints may take


class Stateful(Protocol):
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class ResumeCallback(BaseCallback):
    """Keeps a checkpoint in a folder, and goes on from the one that it finds there.

    Give ``learn`` the length of the whole run, and after any stop run the same script again. Ctrl-C, SIGTERM and
    SIGHUP write a checkpoint and then end the program.

    :param folder: For this run alone.
    :param seconds: Between checkpoints, unless they would then take over 2% of the time.
    :param extras: Your own objects with ``state_dict`` and ``load_state_dict``, by name. They are kept too.
    :param on_checkpoint: Called after each one.
    """

    model: BaseAlgorithm

    def __init__(
        self,
        folder: str | Path,
        seconds: float = 50.0,
        extras: dict[str, Stateful] | None = None,
        on_checkpoint: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        self._folder, self._seconds = Path(folder).expanduser(), seconds
        self._extras, self._on_checkpoint = extras or {}, on_checkpoint
        self._stop: StopRequest | None = None

    def guarding(self) -> AbstractContextManager[object]:
        """Take the folder and the signals. This package's algorithms do it for ``learn``; enter it around another's."""
        with ExitStack() as stack:
            self._stop = stack.enter_context(deferred_signals())
            stack.callback(setattr, self, "_stop", None)
            stack.enter_context(locked(self._folder))
            return stack.pop_all()

    @property
    def is_stopping(self) -> bool:
        return bool(self._stop)

    def _init_callback(self) -> None:
        if self._stop is None:
            if not isinstance(self.model, FastQLearning):
                raise InputError("With an algorithm of SB3's own, call learn inside `with callback.guarding():`.")
            self.model.cleanup.enter_context(self.guarding())
        buffer = replay_of(self.model)
        self._journal = ReplayJournal(buffer, self._folder) if buffer and ReplayJournal.suits(buffer) else None
        self._identity, self._in_rollout = identity(self.model), False
        record_episodes(self.training_env)
        remove_partial_files(self._folder)
        self._due = 0.0
        if (self._folder / STATE_FILE).exists():
            self._restore(load_state(self._folder / STATE_FILE))
            self._due = time.monotonic() + self._seconds
        self._saved_at = self.model.num_timesteps

    def _restore(self, state: State) -> None:
        check_format(f"The checkpoint in {self._folder}", state["format"], FORMAT_VERSION)
        for what, saved in state["identity"].items():
            if saved != self._identity[what]:
                raise InputError(
                    f"{self._folder} holds another run: its {what} is {saved}, and this one's is "
                    f"{self._identity[what]}. Make them the same, or give this run a folder of its own."
                )
        if self._journal and state["replay"]:
            self._journal.read(state["replay"])
        load_model_state(self.model, state["model"])
        for name in self._extras.keys() & state["extras"].keys():
            self._extras[name].load_state_dict(state["extras"][name])

    def _on_rollout_start(self) -> None:
        """Here the last steps are stored and learned from, and the next have not begun."""
        if self._stop or time.monotonic() >= self._due:
            self._save()
        if self._stop:
            self._stop.obey()
        self._in_rollout = True

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._in_rollout = False

    def _on_training_end(self) -> None:
        self._save()

    def _save(self) -> None:
        started, model = time.monotonic(), self.model
        if not is_finite(model.policy):
            raise InputError(f"Learning has diverged: the weights hold NaN. The checkpoint in {self._folder} is kept.")
        state = {
            "format": FORMAT_VERSION,
            "identity": self._identity,
            "replay": self._journal and self._journal.write((model.num_timesteps - self._saved_at) // model.n_envs),
            "model": model_state(model, with_episodes=not self._in_rollout),
            "extras": {name: extra.state_dict() for name, extra in self._extras.items()},
        }
        save_state(state, self._folder / STATE_FILE)
        if self._journal:
            self._journal.prune()
        if self._on_checkpoint:
            self._on_checkpoint()
        self._saved_at = model.num_timesteps
        self._due = started + max(self._seconds, (time.monotonic() - started) / _TIME_SHARE)
