"""Thin SB3 subclasses that join the learner and the pool."""

from sb3_pool_explore.algorithms.double_dqn import DoubleDQN
from sb3_pool_explore.algorithms.pool_dqn import PoolDQN, PoolQRDQN

# By their names in rl-zoo3 and in study files.
ALGORITHMS = {"double_dqn": DoubleDQN, "pool_dqn": PoolDQN, "pool_qrdqn": PoolQRDQN}

__all__ = ["ALGORITHMS", "DoubleDQN", "PoolDQN", "PoolQRDQN"]
