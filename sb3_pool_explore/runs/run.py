"""One run, from its specification to its files. The command, a study's worker and Ray's task all execute it."""

import gc
import math
import pickle
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.learning.learner import is_finite
from sb3_pool_explore.learning.replay import make_room, replay_of
from sb3_pool_explore.runs.evaluation import Evaluator, Interrupted
from sb3_pool_explore.runs.logs import LogRows, folder_logger
from sb3_pool_explore.runs.recorder import Recorder
from sb3_pool_explore.runs.resuming import ResumeCallback
from sb3_pool_explore.runs.spec import RunSpec
from sb3_pool_explore.sources.archive import read_archive
from sb3_pool_explore.sources.finding import BEST_MODEL
from sb3_pool_explore.system.files import remove_partial_files, write_json, write_whole
from sb3_pool_explore.system.state import State

FORMAT_VERSION = 1
SETTINGS, RESULT, CHECKPOINT = "settings.json", "result.json", "checkpoint"

_BEST_SCORE = "best_evaluation"  # an attribute of the saved model, which may be newer than the checkpoint
_PACKAGES = ("sb3-pool-explore", "stable-baselines3", "sb3-contrib", "gymnasium", "ale-py", "torch", "numpy")


class Run:
    """Making one builds its envs and its model, so bad settings fail before anything is written."""

    def __init__(self, spec: RunSpec) -> None:
        gc.collect()  # the last run's model and its replay are in a reference cycle
        self.spec = spec
        self.env = make_env(spec.env_id, spec.settings, spec.model_seed)
        self.model = spec.make_model(self.env)
        if replay := replay_of(self.model):
            make_room(replay, self.model.n_envs, spec.settings["n_timesteps"])
        self.evaluator = Evaluator(spec.env_id, spec.settings, spec.model_seed, spec.eval_episodes)
        self.recorder = Recorder(spec, self.evaluator, lambda: self._checkpoints.is_stopping, self._keep_if_best)

    def execute(
        self, folder: Path, callbacks: Sequence[BaseCallback] = (), on_checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        """Train, from the folder's checkpoint if it has one, and evaluate. A signal saves and then ends the program."""

        def after_checkpoint() -> None:
            if self.spec.is_open_ended:
                self._save_model(folder)
            on_checkpoint()

        self._checkpoints = ResumeCallback(
            folder / CHECKPOINT, extras={"recorder": self.recorder}, on_checkpoint=after_checkpoint
        )
        with self._checkpoints.guarding(), closing(self.env), suppress(Interrupted):
            remove_partial_files(folder)
            write_json(folder / SETTINGS, self.spec.model_dump())
            (folder / RESULT).unlink(missing_ok=True)
            self._folder, self._best_score = folder, _stored_best_score(folder)
            with self._logging(folder) as logs:
                self._learn(folder, [self.recorder, *logs, *callbacks, self._checkpoints])
                self.recorder.evaluate()
            self._save_model(folder)
            write_json(folder / RESULT, self._result())  # it marks the run as finished
        if not self.spec.is_open_ended:
            shutil.rmtree(folder / CHECKPOINT)

    @contextmanager
    def _logging(self, folder: Path) -> Iterator[list[BaseCallback]]:
        """The callbacks that write the folder's logs, if it has any. The last row follows the last evaluation."""
        if not self.spec.is_open_ended:
            yield []
            return
        rows = LogRows(self.recorder)
        with closing(folder_logger(folder)) as logger:
            self.model.set_logger(logger)
            yield [rows]
            rows.write_row()

    def _learn(self, folder: Path, callbacks: list[BaseCallback]) -> None:
        done = self.model.num_timesteps  # by a saved model that this run goes on from
        try:
            self.model.learn(self.spec.settings["n_timesteps"] - done, callbacks, None, reset_num_timesteps=not done)  # type: ignore[arg-type]
        except Exception:
            if self.spec.is_open_ended and self.recorder.n_calls and is_finite(self.model.policy):
                self._save_model(folder)
            raise

    def model_file(self, folder: Path) -> Path:
        return folder / f"{self.spec.model_name}.zip"

    def _save_model(self, folder: Path) -> None:
        write_whole(self.model_file(folder), ".zip", self.model.save)
        if normalizer := self.model.get_vec_normalize_env():
            write_whole(folder / "vecnormalize.pkl", ".pkl", lambda file: pickle.dump(normalizer, file))

    def _keep_if_best(self, score: float) -> None:
        if self.spec.is_open_ended and score >= self._best_score:
            self._best_score = score
            setattr(self.model, _BEST_SCORE, score)
            write_whole(self._folder / BEST_MODEL, ".zip", self.model.save)

    def _result(self) -> State:
        device, pool = self.model.device, self.model.pool_summary() if isinstance(self.model, Pooled) else None
        return {
            "format": FORMAT_VERSION,
            "versions": {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()},
            "device": th.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "evaluations": self.recorder.evaluations,
            "trace": self.recorder.trace,
            "sources": [
                row._asdict() | {"mean_return": row.mean_return if row.episodes else None} for row in pool or []
            ],
            "helpers": [helper._asdict() for helper in pool.helpers] if pool else [],
        }


def _stored_best_score(folder: Path) -> float:
    file = folder / BEST_MODEL
    return read_archive(file)[0].get(_BEST_SCORE, -math.inf) if file.exists() else -math.inf
