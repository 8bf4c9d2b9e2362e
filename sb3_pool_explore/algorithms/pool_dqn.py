"""The two algorithms that have a pool."""

from sb3_contrib import QRDQN

from sb3_pool_explore.algorithms.double_dqn import DoubleDQN
from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.learning.losses import Criterion, quantile_huber
from sb3_pool_explore.networks.forward import ValueNetwork


class PoolDQN(Pooled, DoubleDQN):  # type: ignore[misc]
    """:class:`DoubleDQN` with the arguments of :class:`Pooled`. With no sources it is ``DoubleDQN`` exactly."""


class PoolQRDQN(Pooled, QRDQN):  # type: ignore[misc]
    """sb3-contrib's ``QRDQN`` with the arguments of :class:`Pooled` and :class:`FastQLearning`."""

    _double = False

    def _networks(self) -> tuple[ValueNetwork, ValueNetwork]:
        return self.quantile_net, self.quantile_net_target

    def _criterion(self) -> Criterion:
        return quantile_huber
