"""Thin SB3 subclasses that join the learner and the pool."""

from sb3_pool_explore.algorithms.double_dqn import DoubleDQN
from sb3_pool_explore.algorithms.pool_dqn import PoolDQN, PoolQRDQN
from sb3_pool_explore.algorithms.q_learning import FastQLearning

# By their names in rl-zoo3 and in study files.
ALGORITHMS: dict[str, type[FastQLearning]] = {"double_dqn": DoubleDQN, "pool_dqn": PoolDQN, "pool_qrdqn": PoolQRDQN}

__all__ = ["ALGORITHMS", "DoubleDQN", "PoolDQN", "PoolQRDQN"]
