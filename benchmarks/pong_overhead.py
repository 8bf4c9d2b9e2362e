"""What reading Pong's distances from pixels costs, beside the env's own step in the same run."""

import time

import numpy as np

from sb3_pool_explore import make_atari_vec_env
from sb3_pool_explore.envs import VecPongDistanceReward

env = make_atari_vec_env("Pong", n_envs=16, seed=0)
shaped = VecPongDistanceReward(env)
shaped.reset()
step_wait, stepping, shaping = env.step_wait, 0.0, 0.0
for actions in np.random.default_rng(0).integers(6, size=(1000, 16)):
    started = time.perf_counter()
    env.step_async(actions)
    result = step_wait()
    stepped = time.perf_counter()
    env.step_wait = lambda result=result: result
    shaped.step_wait()
    stepping, shaping = stepping + stepped - started, shaping + time.perf_counter() - stepped
print(f"The distance reward adds {shaping / stepping:.1%} to the time of the env alone.")
