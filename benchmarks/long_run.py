"""A million steps with a pool, evaluation, checkpoints and TensorBoard: does memory or speed drift?

    python benchmarks/long_run.py [--steps 1000000] [--steps-per-update 16]

Speed is counted in the process's own CPU time, so other programs do not show in it.
"""

import argparse
import tempfile
import time

import psutil
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback

from sb3_pool_explore import PoolDQN, make_atari_vec_env, preset

GAME, N_ENVS, REPORTS = "Qbert", 16, 10


class Gauge(BaseCallback):
    def __init__(self, every):
        super().__init__()
        self.every = every

    def _on_training_start(self):
        self.since = time.process_time()
        print(f"{'steps':>10}{'steps/CPU s':>13}{'memory, MB':>12}{'mean score':>12}")

    def _on_step(self):
        if self.n_calls % self.every == 0:
            speed = self.every * N_ENVS / (time.process_time() - self.since)
            memory, scores = psutil.Process().memory_info().rss / 1e6, [game["r"] for game in self.model.ep_info_buffer]
            score = sum(scores) / max(len(scores), 1)
            print(f"{self.num_timesteps:10,}{speed:13,.0f}{memory:12,.0f}{score:12,.0f}", flush=True)
            self.since = time.process_time()
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--steps-per-update", type=int, default=preset("nature")["steps_per_update"])
    arguments = parser.parse_args()
    every = arguments.steps // N_ENVS // REPORTS
    with tempfile.TemporaryDirectory() as folder:
        settings = preset("nature") | {"steps_per_update": arguments.steps_per_update, "tensorboard_log": folder}
        model = PoolDQN("CnnPolicy", make_atari_vec_env(GAME, N_ENVS, 0), source_models="starter", seed=0, **settings)
        judge = make_atari_vec_env(GAME, seed=N_ENVS, max_num_frames_per_episode=10_000)
        callbacks = [
            EvalCallback(judge, n_eval_episodes=2, eval_freq=every, best_model_save_path=folder, verbose=0),
            CheckpointCallback(every, folder),
            Gauge(every),
        ]
        model.learn(arguments.steps, callbacks)
    print(model.pool_summary())


if __name__ == "__main__":
    main()
