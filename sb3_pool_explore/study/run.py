"""One run, from its specification to its files. Every executor calls this."""

import gc
import io
import json
import pickle
import platform
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from statistics import fmean
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.algorithms.building import make_model
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.study.scoring import Judge
from sb3_pool_explore.study.specification import Run

FORMAT_VERSION = 1
TRACE_POINTS = 50

_PACKAGES = ("sb3-pool-explore", "stable-baselines3", "sb3-contrib", "gymnasium", "ale-py", "torch", "numpy")
_SEED_SPACING = 1000  # env i gets the seed plus i, so neighbouring seeds would share most of their envs

Files = dict[str, bytes]


class Recorder(BaseCallback):
    """Evaluates the learner at even steps, and traces the loss and who played. Its clock stops for evaluations."""

    def __init__(self, run: Run, judge: Judge, progress: Callable[[int], None]) -> None:
        super().__init__()
        self._run, self._judge, self._progress = run, judge, progress
        self.evaluations: list[dict[str, Any]] = []
        self.trace: list[dict[str, Any]] = []
        self._losses: list[float] = []

    def _on_training_start(self) -> None:
        self._started = time.perf_counter()
        self._evaluate()

    def _on_step(self) -> bool:
        if (loss := self.logger.name_to_value.pop("train/loss", None)) is not None:
            self._losses.append(float(loss))
        done = min(self.num_timesteps / self._run.settings["n_timesteps"], 1)
        if len(self.trace) + 1 <= done * TRACE_POINTS:
            self._trace()
        if len(self.evaluations) <= min(done * self._run.evaluations, self._run.evaluations - 1):
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        paused = time.perf_counter()
        scores = self._judge(self.model)
        self.evaluations.append({"step": self.model.num_timesteps, "seconds": paused - self._started, "scores": scores})
        self._started += time.perf_counter() - paused

    def _trace(self) -> None:
        board = getattr(self.model, "scoreboard", None)
        played = {source.name: source.steps for source in board.sources} if board else {}
        loss = fmean(self._losses) if self._losses else None
        self.trace.append({"step": self.num_timesteps, "loss": loss, "source_steps": played})
        self._losses.clear()
        self._progress(self.num_timesteps)


def execute(run: Run, progress: Callable[[int], None] = lambda steps: None) -> Files:
    """Train and evaluate. The results come back as bytes, so the caller needs no disk in common with us."""
    gc.collect()  # the last run's model and its replay are in a reference cycle
    seed = run.seed * _SEED_SPACING % 2**31
    env, judge = make_env(run.env_id, run.settings, seed), Judge(run.env_id, run.settings, seed, run.eval_episodes)
    try:
        model, recorder = make_model(run.algo, env, run.settings, seed), Recorder(run, judge, progress)
        model.learn(run.settings["n_timesteps"], recorder, log_interval=None)
    finally:
        env.close()
        judge.env.close()
    pool = model.pool_summary() if hasattr(model, "pool_summary") else None
    result = {
        "format": FORMAT_VERSION,
        "versions": {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()},
        "device": th.cuda.get_device_name(model.device) if model.device.type == "cuda" else "cpu",
        "evaluations": recorder.evaluations,
        "trace": recorder.trace,
        "sources": [row._asdict() | {"mean_return": row.mean_return if row.episodes else None} for row in pool or []],
        "helpers": [helper._asdict() for helper in pool.helpers] if pool else [],
    }
    saved = io.BytesIO()
    model.save(saved)
    files = {"model.zip": saved.getvalue(), "settings.json": as_json(asdict(run)), "result.json": as_json(result)}
    if normalizer := model.get_vec_normalize_env():
        files["vecnormalize.pkl"] = pickle.dumps(normalizer)
    return files


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, default=str).encode()
