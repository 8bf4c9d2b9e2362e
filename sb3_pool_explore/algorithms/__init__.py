"""Thin SB3 subclasses that join the learner and the pool."""

from sb3_pool_explore.algorithms.double_dqn import DoubleDQN
