"""What DoubleDQN, PoolDQN and PoolQRDQN share: the fast learner, joined to SB3's training loop by its hooks."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.algorithms.exploration import StepExploration
from sb3_pool_explore.algorithms.replay import FrugalReplay
from sb3_pool_explore.algorithms.saving import SafeSaving
from sb3_pool_explore.algorithms.starting import StartingWeights
from sb3_pool_explore.algorithms.supervision import Supervised
from sb3_pool_explore.envs.inspection import action_meanings, check_trainable, stack_depth
from sb3_pool_explore.envs.pong.phases import DistancePhaseCallback
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.learner import Learner, Lesson
from sb3_pool_explore.learning.losses import Criterion
from sb3_pool_explore.learning.replay import FrameReplayBuffer
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.observations import take

_VALUES_PER_DRAW = 2_000_000  # several batches are drawn at once, but no more than stay in the cache
_BATCHES_PER_DRAW = 32


class FastQLearning(StartingWeights, StepExploration, FrugalReplay, SafeSaving, Supervised):
    """Mixin for SB3's ``DQN`` and sb3-contrib's ``QRDQN``.

    :param steps_per_update: Env steps, summed over all envs, per gradient step. It holds at any ``n_envs``. An
        explicit ``gradient_steps`` wins over it.
    :param exploration_steps: Steps over which epsilon falls. By default ``exploration_fraction`` of the first
        ``learn``; a resumed run never stretches it.
    :param cooling_steps: The step at which the learning rate has fallen to half, along an inverse square root. Unlike
        SB3's schedules it does not depend on the length of the run.
    :param precision: ``"auto"``, ``"bf16"`` or ``"fp32"``, for the convolutions of a standard network.
    :param centered_weights: Whether each filter of the features extractor sums to zero, from the start and after
        every update. Learning from pixels then starts much sooner.
    :param init_from: A source whose weights the learner starts from, for fine-tuning.
    """

    max_grad_norm: float | None
    _double: bool

    def __init__(
        self,
        *args: Any,
        steps_per_update: int | None = None,
        cooling_steps: int | None = None,
        precision: str = "auto",
        **kwargs: Any,
    ) -> None:
        self.steps_per_update = steps_per_update
        self.cooling_steps = cooling_steps
        self.precision = precision
        self.normalizes_observations = False
        self.frame_stack = 1
        self.action_meanings: tuple[str, ...] | None = None
        self._learner: Learner | None = None
        self._owed_updates: tuple[int, int] | None = None
        self._latest_loss: th.Tensor | None = None
        if steps_per_update is not None:
            kwargs = {"train_freq": 1, "gradient_steps": -1} | kwargs
        super().__init__(*args, **kwargs)

    def _criterion(self) -> Criterion:
        raise NotImplementedError

    def _lesson(self, steps: int, batch_size: int) -> Lesson | None:
        """Examples for the next gradient steps to imitate, if any."""
        return None

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = SafeSaving._wrap_env(env, verbose, monitor_wrapper)
        check_trainable(wrapped)
        return wrapped

    def _setup_model(self) -> None:
        for name in ("steps_per_update", "cooling_steps"):
            if (steps := getattr(self, name)) is not None and steps < 1:
                raise InputError(f"{name} must be at least 1, or None, not {steps}.")
        compute_dtype(self.precision, self.device)
        self._describe_env()
        super()._setup_model()

    def _describe_env(self) -> None:
        """These are saved, so that the model needs no side files when it becomes a source."""
        if self.env is not None:
            self.frame_stack, self.action_meanings = stack_depth(self.env), action_meanings(self.env)
            self.normalizes_observations = bool(self._vec_normalize_env and self._vec_normalize_env.norm_obs)

    def _own_callbacks(self) -> list[BaseCallback]:
        """Callbacks that run ahead of the user's."""
        return [DistancePhaseCallback()] if DistancePhaseCallback.is_needed(self) else []

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if own := self._own_callbacks():
            given = callback if isinstance(callback, list) else [callback]
            callback = [*own, *(one if isinstance(one, BaseCallback) else ConvertCallback(one) for one in given)]
        return super()._init_callback(callback, progress_bar)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._learner = None
        self._describe_env()
        return super()._setup_learn(*args, **kwargs)

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            self._learner = Learner(
                *self._networks(),
                self.policy.optimizer,
                criterion=self._criterion(),
                double=self._double,
                max_grad_norm=self.max_grad_norm,
                dtype=compute_dtype(self.precision, self.device),
                centered=self.centered_weights,
            )
        return self._learner

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = self._choose_actions(warming_up=self.num_timesteps < learning_starts)
        self._launch_owed_updates()
        return actions, actions

    def _choose_actions(self, warming_up: bool) -> np.ndarray:
        actions, greedy = self._explore(1.0 if warming_up else self.exploration_rate)
        return self._fill_greedy(actions, greedy)

    def _fill_greedy(self, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if count := np.count_nonzero(mask):
            whole = count == len(mask) or self.learner.graphed  # a graph has one shape
            observations: Any = self._last_obs if whole else take(self._last_obs, mask)
            greedy = self.learner.act(obs_as_tensor(observations, self.device)).cpu().numpy()
            actions[mask] = greedy[mask] if whole else greedy
        return actions

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self.steps_per_update is not None and self.gradient_steps < 0:
            before = self.num_timesteps - gradient_steps  # SB3 passes the number of steps that it collected
            gradient_steps = self.num_timesteps // self.steps_per_update - before // self.steps_per_update
        self._launch_owed_updates()
        if gradient_steps > 0:
            self._owed_updates = gradient_steps, batch_size
        # In mid-run a GPU starts them once the next actions are chosen, and so learns while the envs step.
        if not (self.learner.graphed and self.num_timesteps < self._total_timesteps):
            self._launch_owed_updates()
            self._log_loss()

    def _launch_owed_updates(self) -> None:
        if self._owed_updates is None:
            return
        assert self.replay_buffer is not None
        (gradient_steps, batch_size), self._owed_updates = self._owed_updates, None
        self._log_loss()
        self._update_learning_rate(self.policy.optimizer)
        per_draw = self._batches_per_draw(batch_size)
        total: Any = 0
        for done in range(0, gradient_steps, per_draw):
            steps = min(per_draw, gradient_steps - done)
            samples = self.replay_buffer.sample(steps * batch_size, env=self._vec_normalize_env)
            total = total + self.learner.update(samples, steps, self.gamma, self._lesson(steps, batch_size))
        self._latest_loss = total / gradient_steps
        self._n_updates += gradient_steps

    def _update_learning_rate(self, optimizers: Any) -> None:
        super()._update_learning_rate(optimizers)
        if self.cooling_steps:
            slowing = math.sqrt(1 + 3 * self.num_timesteps / self.cooling_steps)
            rate = self.lr_schedule(self._current_progress_remaining) / slowing
            self.logger.record("train/learning_rate", rate)
            update_learning_rate(self.policy.optimizer, rate)

    def _batches_per_draw(self, batch_size: int) -> int:
        if type(self.replay_buffer) not in (ReplayBuffer, NStepReplayBuffer, FrameReplayBuffer):
            return 1  # a user's buffer may shape each batch
        values = batch_size * math.prod(self.observation_space.shape or ())
        return min(max(_VALUES_PER_DRAW // values, 1), _BATCHES_PER_DRAW)

    def _log_loss(self) -> None:
        """Reading the loss waits for the GPU, so it is left until the GPU is idle."""
        if self._latest_loss is not None:
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/loss", self._latest_loss.item())
            self._latest_loss = None

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._learner = None  # it holds the optimiser's state, which has just been replaced

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("steps_per_update"):
            kwargs.setdefault("gradient_steps", -1)
        return super().load(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        # `learn` is an attribute while the zoo runs it.
        return [*super()._excluded_save_params(), "_learner", "_owed_updates", "_latest_loss", "learn"]
