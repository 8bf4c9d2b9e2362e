"""A rule of thumb for MountainCar teaches a learner whose car is heavier. The run is then saved and resumed."""

import sys

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_pool_explore import PoolDQN, preset

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000


def heavy_car():
    env = gym.make("MountainCar-v0")
    env.unwrapped.gravity *= 1.1
    return Monitor(env)


def push_with_the_motion(observation):
    return 2 if observation[1] >= 0 else 0


settings = preset("pool_dqn", "MountainCar-v0")
PoolDQN("MlpPolicy", heavy_car(), source_models=push_with_the_motion, **settings).learn(steps // 2).save("car")

# Files are found again by themselves; a function has to be named again.
model = PoolDQN.load("car", heavy_car(), source_models=push_with_the_motion)
model.learn(steps // 2, reset_num_timesteps=False)
print(model.pool_summary())
print("The learner's score:", evaluate_policy(model, heavy_car())[0])
