"""The three algorithms."""

import torch as th
from sb3_contrib import QRDQN
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_pool_explore.algorithms.arguments import passed_on, with_implied_defaults
from sb3_pool_explore.algorithms.pooled import Pooled
from sb3_pool_explore.algorithms.q_learning import FastQLearning
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.learning.losses import TD_LOSSES, Criterion, quantile_huber
from sb3_pool_explore.networks.dueling import make_dueling, save_as_plain
from sb3_pool_explore.networks.histogram import HistogramPolicy, histogram_loss, with_histograms
from sb3_pool_explore.pool import Strategy
from sb3_pool_explore.settings import Settings


class DoubleDQN(FastQLearning, DQN):  # type: ignore[misc]
    """SB3's ``DQN`` with double-Q targets (van Hasselt et al. 2016) and a faster gradient step.

    It takes all of ``DQN``'s arguments, with the same defaults, and those of :class:`FastQLearning`.

    :param dueling: Whether the last layer is a dueling head.
    :param loss: ``"huber"`` or ``"squared"``. With ``n_bins`` in ``policy_kwargs``, each value is a histogram of that
        many bins, and the loss is cross-entropy instead.
    """

    _double, _log_name, _head_argument = True, "DQN", "n_bins"

    @with_implied_defaults
    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: Settings | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float | None = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: Settings | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        steps_per_update: int | None = None,
        exploration_steps: int | None = None,
        cooling_steps: int | None = None,
        cooldown_fraction: float = 0,
        precision: str = "auto",
        centered_weights: bool = False,
        orthogonal_steps: bool = False,
        advantage_learning: float = 0,
        held_exploration: bool = False,
        overlap: bool = False,
        init_from: object = None,
        dueling: bool = False,
        loss: str = "huber",
    ) -> None:
        self.dueling, self.loss = dueling, loss
        super().__init__(**passed_on(locals(), "dueling", "loss"))

    def _criterion(self) -> Criterion:
        if self.loss not in TD_LOSSES:
            raise unknown("loss", self.loss, TD_LOSSES)
        return histogram_loss if isinstance(self.policy, HistogramPolicy) else TD_LOSSES[self.loss]

    def _setup_model(self) -> None:
        if "n_bins" in self.policy_kwargs:
            self.policy_class = with_histograms(self.policy_class)
        super()._setup_model()

    def _shape_policy(self) -> None:
        super()._shape_policy()
        if self.dueling:
            make_dueling(self.policy)

    def __setstate__(self, state: Settings) -> None:
        vars(self).update(state)
        if self.dueling:
            save_as_plain(self.policy.optimizer)


class PoolDQN(Pooled, DoubleDQN):  # type: ignore[misc]
    """:class:`DoubleDQN` with the arguments of :class:`Pooled`. With no sources it is ``DoubleDQN`` exactly."""

    @with_implied_defaults
    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: Settings | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float | None = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: Settings | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        steps_per_update: int | None = None,
        exploration_steps: int | None = None,
        cooling_steps: int | None = None,
        cooldown_fraction: float = 0,
        precision: str = "auto",
        centered_weights: bool = False,
        orthogonal_steps: bool = False,
        advantage_learning: float = 0,
        held_exploration: bool = False,
        overlap: bool = False,
        init_from: object = None,
        dueling: bool = False,
        loss: str = "huber",
        source_models: object = None,
        strategy: str | Strategy = "adaptive",
        strategy_kwargs: Settings | None = None,
    ) -> None:
        super().__init__(**passed_on(locals()))


class PoolQRDQN(Pooled, QRDQN):  # type: ignore[misc]
    """sb3-contrib's ``QRDQN`` with the arguments of :class:`Pooled` and :class:`FastQLearning`."""

    _double, _log_name, _head_argument = False, "QRDQN", "n_quantiles"

    @with_implied_defaults
    def __init__(
        self,
        policy: str | type[QRDQNPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 5e-5,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: Settings | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.005,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.01,
        max_grad_norm: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: Settings | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        steps_per_update: int | None = None,
        exploration_steps: int | None = None,
        cooling_steps: int | None = None,
        cooldown_fraction: float = 0,
        precision: str = "auto",
        centered_weights: bool = False,
        orthogonal_steps: bool = False,
        advantage_learning: float = 0,
        held_exploration: bool = False,
        overlap: bool = False,
        init_from: object = None,
        source_models: object = None,
        strategy: str | Strategy = "adaptive",
        strategy_kwargs: Settings | None = None,
    ) -> None:
        super().__init__(**passed_on(locals()))

    def _criterion(self) -> Criterion:
        return quantile_huber
