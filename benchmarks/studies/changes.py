"""What the studies change: related tasks, and a network without the fast path."""

import gymnasium as gym
from stable_baselines3.common.torch_layers import NatureCNN


class PlainCNN(NatureCNN):
    """It is no plain stack of layers, so it runs as it does in SB3."""

    def forward(self, observations):
        return super().forward(observations)


class Physics(gym.Wrapper):
    """Sets constants of a classic control env."""

    def __init__(self, env, **constants):
        super().__init__(env)
        for name, value in constants.items():
            getattr(env.unwrapped, name)  # a misspelt constant must fail
            setattr(env.unwrapped, name, value)
