"""An ordinary SB3 pipeline in which only the class's name has changed."""

import sys

from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pool_explore import DoubleDQN

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000

env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
model = DoubleDQN("CnnPolicy", env, buffer_size=100_000, verbose=1)
model.learn(steps, CheckpointCallback(steps // 2, "checkpoints"))
