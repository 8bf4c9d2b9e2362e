"""Double DQN."""

from typing import Any

from stable_baselines3 import DQN

from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.learning.losses import TD_LOSSES, Criterion
from sb3_pool_explore.networks.dueling import make_dueling
from sb3_pool_explore.networks.forward import ValueNetwork


class DoubleDQN(FastQLearning, DQN):  # type: ignore[misc]
    """SB3's ``DQN`` with double-Q targets (van Hasselt et al. 2016) and a faster gradient step.

    It takes all of ``DQN``'s arguments, with the same defaults, and those of :class:`FastQLearning`.

    :param dueling: Whether the last layer is a dueling head.
    :param loss: ``"huber"`` or ``"squared"``.
    """

    _double = True

    def __init__(self, *args: Any, dueling: bool = False, loss: str = "huber", **kwargs: Any) -> None:
        self.dueling = dueling
        self.loss = loss
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        if self.loss not in TD_LOSSES:
            raise unknown("loss", self.loss, TD_LOSSES)
        super()._setup_model()
        if self.dueling:
            make_dueling(self.policy)

    def _networks(self) -> tuple[ValueNetwork, ValueNetwork]:
        return self.q_net, self.q_net_target

    def _criterion(self) -> Criterion:
        return TD_LOSSES[self.loss]
