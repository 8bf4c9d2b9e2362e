"""Thin SB3 subclasses that join the learner and the pool to SB3's hooks."""

from sb3_pool_explore.algorithms.dqn import DoubleDQN, PoolDQN, PoolQRDQN
from sb3_pool_explore.algorithms.q_learning import FastQLearning

# By their names in rl-zoo3 and in study files.
ALGORITHMS: dict[str, type[FastQLearning]] = {"double_dqn": DoubleDQN, "pool_dqn": PoolDQN, "pool_qrdqn": PoolQRDQN}

__all__ = ["ALGORITHMS", "DoubleDQN", "PoolDQN", "PoolQRDQN"]
