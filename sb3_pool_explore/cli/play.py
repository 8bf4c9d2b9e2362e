"""``sb3-pool play``."""

from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_pool_explore.cli.options import task_of
from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.runs.evaluation import Evaluator
from sb3_pool_explore.sources import load_source
from sb3_pool_explore.sources.finding import BEST_MODEL, model_file
from sb3_pool_explore.sources.opening import BUILT_IN
from sb3_pool_explore.study.statistics import mean_interval
from sb3_pool_explore.study.tables import cell_text

_MOST_FRAMES = {".gif": 1000, ".mp4": 100_000}  # a GIF is put together in memory
_ATARI_STEPS_PER_SECOND = 15


class _Filmed(VecEnvWrapper):
    def __init__(self, venv: VecEnv, writer: Any, frames: int) -> None:
        super().__init__(venv)
        self._writer, self._frames_left = writer, frames

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: Any) -> None:
        if self._frames_left:
            self._writer.append_data(self.venv.render())
            self._frames_left -= 1
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


def play(options: Namespace) -> None:
    if options.video and options.video.suffix.lower() not in _MOST_FRAMES:
        raise InputError(f"Cannot write {options.video}. Give it the suffix .mp4 or .gif.")
    source = load_source(Path(options.run, BEST_MODEL) if options.best else options.run)
    if BUILT_IN.fullmatch(source.recipe["source"]):
        raise InputError(f"{options.run} is not a trained model. Score it with sb3-pool audition.")
    env_id, settings = task_of(model_file(source.recipe["source"]), options)
    if options.video:
        _film(source, env_id, settings, options.seed, options.video)
    evaluator = Evaluator(env_id, settings, options.seed, options.episodes)
    with closing(evaluator.env):
        print(f"Score of {options.episodes} games [95%]: {cell_text(mean_interval(evaluator(source)))}")


def _film(player: object, env_id: str, settings: dict[str, Any], seed: int, path: Path) -> None:
    env_kwargs = (settings.get("env_kwargs") or {}) | {"render_mode": "rgb_array"}
    evaluator = Evaluator(env_id, settings | {"env_kwargs": env_kwargs}, seed, games=1)
    with ExitStack() as stack:
        env = stack.enter_context(closing(evaluator.env))
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(f"{env_id} cannot draw itself: it has no rgb_array render mode. Leave out --video.")
        rate: Any = _ATARI_STEPS_PER_SECOND if is_atari(env_id) else env.metadata.get("render_fps", 30)
        kind = path.suffix.lower()
        timing: dict[str, Any] = (
            {"duration": 1000 / rate, "loop": 0} if kind == ".gif" else {"fps": rate, "macro_block_size": 2}
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        evaluator.env = _Filmed(env, stack.enter_context(imageio.get_writer(path, **timing)), _MOST_FRAMES[kind])
        (score,) = evaluator(player)
    print(f"Wrote {path}, a game that scored {cell_text(score)}.")
