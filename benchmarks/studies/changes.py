"""Wrappers that make the studies' related and harmful tasks."""

import gymnasium as gym


class Physics(gym.Wrapper):
    """Sets constants of a classic control env."""

    def __init__(self, env, **constants):
        super().__init__(env)
        for name, value in constants.items():
            getattr(env.unwrapped, name)  # a misspelt constant must fail
            setattr(env.unwrapped, name, value)


class Losing(gym.RewardWrapper):
    """Rewards the opposite of the task."""

    def reward(self, reward):
        return -reward
