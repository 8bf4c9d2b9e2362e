"""The Pong paper's set-up: its small network, one frame, three actions, and distance before score."""

import sys

from sb3_pool_explore import DoubleDQN, make_atari_vec_env, preset
from sb3_pool_explore.envs import VecPongDistanceReward

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000

env = make_atari_vec_env("Pong", n_envs=8, seed=0, frame_stack=1, actions=["NOOP", "RIGHT", "LEFT"])
env = VecPongDistanceReward(env, "manhattan", form="two_phase", switch_step=steps // 10)
DoubleDQN("CnnPolicy", env, verbose=1, **preset("pong_paper")).learn(steps).save("pong")
