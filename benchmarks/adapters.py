"""What each adapter adds to the time that a source takes to act, beside the same model on its own env.

python benchmarks/adapters.py
"""

import timeit

import gymnasium as gym
import numpy as np
import torch as th
from figures import write_figures
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import load_source
from sb3_pool_explore.envs import DiscreteActions


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


def vector(size):
    return Box(-1, 1, (size,))


def picture(channels, side):
    return Box(0, 255, (channels, side, side), np.uint8)


FOUR = Discrete(4)
# The algorithm, the old observations and actions, the new observations, and what the user states.
CASES = {
    "indices": (DQN, vector(8), FOUR, vector(12), {"observation": [0, 2, 4, 6, 8, 10, None, 1]}),
    "a function": (DQN, vector(8), FOUR, vector(12), {"observation": lambda seen: seen[:8]}),
    "a dict's key": (DQN, vector(8), FOUR, Dict(a=vector(8), b=vector(2)), {"observation": "a"}),
    "more keys": (DQN, Dict(a=vector(8)), FOUR, Dict(a=vector(8), b=vector(2)), {}),
    "another size": (DQN, picture(1, 84), FOUR, picture(1, 128), {}),
    "colour to grey": (DQN, picture(1, 84), FOUR, picture(3, 84), {}),
    "a deeper stack": (DQN, picture(4, 84), FOUR, picture(1, 84), {"frame_stack": 4}),
    "continuous actions": (SAC, vector(8), vector(2), vector(8), {}),
    "MultiDiscrete actions": (PPO, vector(8), MultiDiscrete([3, 3]), vector(8), {}),
    "masks, DQN": (DQN, vector(8), FOUR, vector(8), {}),
    "masks, PPO": (PPO, vector(8), FOUR, vector(8), {}),
}


def microseconds(source, space, n_envs, allowed=None):
    observations, memories = make_vec_env(lambda: Noise(space, FOUR), n_envs).reset(), [{} for _ in range(n_envs)]
    return round(
        1e6 * min(timeit.repeat(lambda: source.act(observations, memories, allowed), number=10, repeat=9)) / 10
    )


def measure(name, n_envs):
    algorithm, old, actions, new, options = CASES[name]
    policy = "MultiInputPolicy" if isinstance(old, Dict) else "CnnPolicy" if len(old.shape) == 3 else "MlpPolicy"
    model = algorithm(policy, Noise(old, actions), device="cpu", **{} if algorithm is PPO else {"buffer_size": 1})
    env = Noise(new, actions) if actions is FOUR else DiscreteActions(Noise(new, actions))
    allowed = np.tile([True, False, True, True], (n_envs, 1)) if name.startswith("masks") else None
    plain = microseconds(load_source(model), old, n_envs)
    adapted = microseconds(load_source(model, env, **options), new, n_envs, allowed)
    return {
        "adapter": name,
        "n_envs": n_envs,
        "plain_us": plain,
        "adapted_us": adapted,
        "ratio": round(adapted / plain, 2),
    }


if __name__ == "__main__":
    th.set_num_threads(1)
    rows = [measure(name, n_envs) for name in CASES for n_envs in (1, 16)]
    print(*rows, sep="\n")
    write_figures("adapters", rows, on_gpu=False)
