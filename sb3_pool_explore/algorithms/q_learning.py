"""What DoubleDQN, PoolDQN and PoolQRDQN share: a :class:`Learner`, joined to SB3's loop by its hooks."""

import math
from contextlib import ExitStack, closing
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, Schedule
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from typing_extensions import Self

from sb3_pool_explore.envs.finite import FiniteCheck
from sb3_pool_explore.envs.inspection import action_meanings, check_trainable, stack_depth
from sb3_pool_explore.envs.masks import allowed_actions, best_allowed, checked_masks, made_allowed
from sb3_pool_explore.envs.normalization import scales_of, scales_to_json
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.envs.overlap import Overlapped
from sb3_pool_explore.envs.pong.phases import DistancePhaseCallback
from sb3_pool_explore.envs.workers import watching_workers
from sb3_pool_explore.errors import InputError, check_format
from sb3_pool_explore.learning.exploration import Epsilon, no_holds, random_holds, random_steps
from sb3_pool_explore.learning.learner import Learner, checksum
from sb3_pool_explore.learning.losses import Criterion
from sb3_pool_explore.learning.passes import UpdateRule
from sb3_pool_explore.learning.replay import (
    SB3_BUFFERS,
    FrameReplayBuffer,
    cut_episodes,
    is_halved,
    is_ordinary,
    is_refilling,
    make_room,
)
from sb3_pool_explore.learning.sampling import forbidden_in
from sb3_pool_explore.learning.schedules import cooldown, cooled, epsilon_schedule
from sb3_pool_explore.networks.compact import CompactCNN
from sb3_pool_explore.networks.forward import compute_dtype, networks_of, predicted_values
from sb3_pool_explore.networks.weights import start_centered
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.sources.fine_tuning import FineTuning
from sb3_pool_explore.system.cores import ThreadShare
from sb3_pool_explore.system.files import File, write_whole

FORMAT_VERSION = 1

_WHILE_LEARNING = ("cleanup", "progress", "_first_step", "_threads", "_overlapped")


class FastQLearning(OffPolicyAlgorithm):
    """Mixin for SB3's ``DQN`` and sb3-contrib's ``QRDQN``.

    :param steps_per_update: Env steps, summed over all envs, per gradient step. It holds at any ``n_envs``. An
        explicit ``gradient_steps`` wins over it.
    :param exploration_steps: Steps over which epsilon falls. By default ``exploration_fraction`` of the first
        ``learn``; a resumed run never stretches it.
    :param cooling_steps: The step at which the learning rate has fallen to half, along an inverse square root. Unlike
        SB3's schedules it does not depend on the length of the run.
    :param cooldown_fraction: The share of each ``learn``, at its end, over which the learning rate also falls in a line
        to zero. The weights then settle, and the model that is left plays better.
    :param precision: ``"auto"``, ``"bf16"`` or ``"fp32"``, for the convolutions of a standard network.
    :param centered_weights: Whether each filter of the features extractor sums to zero, from the start and after
        every update. Learning from pixels then starts much sooner. Frozen and pretrained layers start as they are.
    :param orthogonal_steps: Whether each of the extractor's layers moves about equally far in all directions of its
        step, as with Muon. Rare patterns are then learned sooner.
    :param advantage_learning: From 0 to below 1: the share of an action's gap to the best that is taken off its target
        (Bellemare et al. 2016). It widens the gaps, so that noise changes fewer choices, and keeps the best policy.
    :param held_exploration: Whether each random action is held for 1 to 100 steps, mostly few (Dabney et al. 2021).
        It finds rewards that take a run of one action. Epsilon is still the share of random steps.
    :param overlap: Whether updates run while the envs step, as they do on a GPU. Each side gets half of the cores,
        and acting is one round of updates behind. It pays where the envs cost about as much as the updates.
    :param init_from: A source whose weights the learner starts from, for fine-tuning. The learner takes its
        architecture too, unless you name one.
    """

    learner: Learner
    cleanup: ExitStack  # closes when `learn` ends, in whatever way
    progress = 0.0  # of this `learn`. A callback that ends a run by the clock sets it in `_on_rollout_start`
    _first_step = 0  # of this `learn`
    _threads: ThreadShare | None = None
    _overlapped: Overlapped | None = None
    _double: bool
    _log_name: str
    _head_argument: str
    # SB3's two algorithms each have these.
    max_grad_norm: float | None
    target_update_interval: int
    _n_calls: int
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_schedule: Schedule

    def __init__(
        self,
        *,
        steps_per_update: int | None,
        exploration_steps: int | None,
        cooling_steps: int | None,
        cooldown_fraction: float,
        precision: str,
        centered_weights: bool,
        orthogonal_steps: bool,
        advantage_learning: float,
        held_exploration: bool,
        overlap: bool,
        init_from: object,
        **sb3_arguments: Any,
    ) -> None:
        self.steps_per_update, self.exploration_steps = steps_per_update, exploration_steps
        self.cooling_steps, self.precision, self.centered_weights = cooling_steps, precision, centered_weights
        self.orthogonal_steps, self.advantage_learning, self.overlap = orthogonal_steps, advantage_learning, overlap
        self.held_exploration, self._holds = held_exploration, no_holds(0)
        self.cooldown_fraction = cooldown_fraction
        is_new, sb3_arguments["_init_setup_model"] = sb3_arguments["_init_setup_model"], False
        self.pool_explore_format = FORMAT_VERSION if is_new else None  # a plain SB3 file leaves it at None
        # These are saved, so that the model needs no side files when it becomes a source.
        self.frame_stack = 1
        self.action_meanings: tuple[str, ...] | None = None
        self.normalizes_observations: bool | None = None
        self.observation_scales: list[list] | None = None
        self._is_masked = False
        self._training_normalizer: VecNormalize | None = None
        self._first_run_steps = 0
        super().__init__(**sb3_arguments)
        fine_tuning = None if init_from is None else FineTuning(init_from, self.env)
        given = self.policy_kwargs
        self.policy_kwargs = dict(fine_tuning.policy_kwargs(given, self._head_argument) if fine_tuning else given)
        if is_new:
            self._setup_model()
            self._note_normalizer()
            self.learner.random_start = checksum(self.policy)
            if fine_tuning:
                fine_tuning.give_weights(networks_of(self.policy))

    def _completed(self, given: Settings) -> Settings:
        if given.get("steps_per_update") is None:
            return given
        return {"train_freq": 1, "gradient_steps": -1} | given

    # Setting up

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        check_trainable(wrapped)
        return wrapped

    def _setup_model(self) -> None:
        check_format("This model", self.pool_explore_format or 0, FORMAT_VERSION)
        for name in ("steps_per_update", "cooling_steps"):
            if (steps := getattr(self, name)) is not None and steps < 1:
                raise InputError(f"{name} must be at least 1, or None, not {steps}.")
        if not 0 <= self.advantage_learning < 1:
            raise InputError(f"advantage_learning must be from 0 to below 1, not {self.advantage_learning}.")
        if not 0 <= self.cooldown_fraction <= 1:
            raise InputError(f"cooldown_fraction must be from 0 to 1, not {self.cooldown_fraction}.")
        self._describe_env()
        self._setup_replay()
        # SB3 writes its own choice into these, where after a load it would pass for the user's.
        given = self.replay_buffer_class, dict(self.replay_buffer_kwargs)
        super()._setup_model()
        self.replay_buffer_class, self.replay_buffer_kwargs = given
        self.pool_explore_format, self._own_schedule = FORMAT_VERSION, self.exploration_schedule
        self._shape_policy()
        self._new_learner(random_start=None)

    def _describe_env(self) -> None:
        if self.env is not None:
            self.frame_stack, self.action_meanings = stack_depth(self.env), action_meanings(self.env)
            self._is_masked = is_masking_supported(self.env)

    def _note_normalizer(self) -> None:
        self._training_normalizer, self.observation_scales = self._vec_normalize_env, None
        self.normalizes_observations = bool(self._vec_normalize_env and self._vec_normalize_env.norm_obs)

    def _setup_replay(self) -> None:
        """Images get a buffer that keeps each frame once, unless the user names a class."""
        if self.pool_explore_format is None and self.replay_buffer_class in SB3_BUFFERS:
            self.replay_buffer_class = None
            self.replay_buffer_kwargs.pop("gamma", None)
            saved_n_steps = self.replay_buffer_kwargs.pop("n_steps", 1)
            self.n_steps = self.n_steps if self.n_steps > 1 else saved_n_steps
        if self.replay_buffer_class is None and self.replay_buffer is None and is_image_space(self.observation_space):
            self.optimize_memory_usage = False  # it is needless, and `DQN.load` would refuse it
            options: Settings = {"frame_stack": self.frame_stack, "n_steps": self.n_steps, "gamma": self.gamma}
            options |= {"device": self.device, "n_envs": self.n_envs, "halve": self._is_compact()}
            options |= self.replay_buffer_kwargs
            self.replay_buffer = FrameReplayBuffer(
                self.buffer_size, self.observation_space, self.action_space, **options
            )

    def _is_compact(self) -> bool:
        return self.policy_kwargs.get("features_extractor_class") is CompactCNN

    def _shape_policy(self) -> None:
        if self.centered_weights:
            online, target = networks_of(self.policy)
            start_centered(self.policy, online)
            target.load_state_dict(online.state_dict())

    def _criterion(self) -> Criterion:
        raise NotImplementedError

    def _new_learner(self, random_start: float | None) -> None:
        dtype = compute_dtype(self.precision, self.device)
        rule = UpdateRule(
            self._criterion(),
            self._double,
            self.max_grad_norm,
            dtype,
            self.centered_weights,
            self.orthogonal_steps,
            self.advantage_learning,
            self._is_masked,
        )
        self.learner = Learner(self.policy, rule, random_start)

    # Learning

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As SB3's. It shares the cores with other programs, and stops at an env's NaN or a worker's death."""
        arguments: Settings = {"log_interval": log_interval, "tb_log_name": tb_log_name or self._log_name}
        arguments |= {"reset_num_timesteps": reset_num_timesteps, "progress_bar": progress_bar}
        self._threads = ThreadShare(0.5 if self.overlap else 1)
        with ExitStack() as self.cleanup, closing(self._threads), watching_workers(self.env):
            self.cleanup.callback(vars(self).update, _overlapped=None, progress=0.0)
            return super().learn(total_timesteps, callback, **arguments)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        assert self.replay_buffer is not None
        if is_halved(self.replay_buffer) and not self._is_compact():
            raise InputError("The replay buffer has halved pictures, which only CompactCNN takes. Go on without it.")
        make_room(self.replay_buffer, self.n_envs, int(total_timesteps))
        if reset_num_timesteps or self._last_obs is None:
            cut_episodes(self.replay_buffer)
        if reset_num_timesteps or len(self._holds) != self.n_envs:
            self._holds = no_holds(self.n_envs)
        self._describe_env()
        if self._is_masked and not is_ordinary(self.replay_buffer):
            name = type(self.replay_buffer).__name__
            raise InputError(
                f"{name} cannot keep the env's action_masks(). Use the default buffer, or rename that method."
            )
        self._note_normalizer()
        self._new_learner(None if self._n_updates else self.learner.random_start)  # trained weights are the user's
        if reset_num_timesteps or not self.num_timesteps:
            self._first_run_steps = total_timesteps
        self._first_run_steps = self._first_run_steps or self._total_timesteps
        end, callback = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._schedule_exploration(end)
        self._first_step = end - total_timesteps  # a checkpoint may have moved num_timesteps on
        return end, callback

    def _schedule_exploration(self, end: int) -> None:
        """A schedule that the user has set is left alone."""
        if self.exploration_schedule is self._own_schedule:
            steps = self._exploring_steps()
            self._own_schedule = epsilon_schedule(self.exploration_initial_eps, self.exploration_final_eps, steps, end)
            self.exploration_schedule = self._own_schedule
        self.exploration_rate = self.exploration_schedule(1 - self.num_timesteps / max(end, 1))

    def _exploring_steps(self) -> int:
        steps = self.exploration_steps
        return round(self.exploration_fraction * self._first_run_steps) if steps is None else steps

    def _own_callbacks(self) -> list[BaseCallback]:
        """Callbacks that run ahead of the user's."""
        return [FiniteCheck(), DistancePhaseCallback()] if DistancePhaseCallback.is_needed(self) else [FiniteCheck()]

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        given = callback if isinstance(callback, list) else [callback]
        theirs = [one if isinstance(one, BaseCallback) else ConvertCallback(one) for one in given if one is not None]
        callbacks = [*self._own_callbacks(), *theirs]
        return super()._init_callback(callbacks if len(callbacks) > 1 else callbacks[0], progress_bar)

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> RolloutReturn:
        if self._threads:
            self._threads.adjust()
        self.progress = (self.num_timesteps - self._first_step) / max(self._total_timesteps - self._first_step, 1)
        if self.learner.owed_updates:
            if self._overlapped is None or self._overlapped.venv is not env:
                self._overlapped = Overlapped(env, lambda: self._make_owed_updates(self.batch_size))
            env = self._overlapped
        return super().collect_rollouts(env, *args, **kwargs)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.env is not None and self.replay_buffer is not None
        allowed = None
        if self._is_masked:
            allowed = allowed_actions(self.env)
            forbidden_in(self.replay_buffer)[self.replay_buffer.pos] = ~allowed
        actions = made_allowed(self._choose_actions(self.num_timesteps < learning_starts, allowed), allowed)
        return actions, actions

    def _choose_actions(self, warming_up: bool, allowed: np.ndarray | None) -> np.ndarray:
        actions, greedy = self._explore(1.0 if warming_up else self.exploration_rate)
        self.learner.act(actions, self._last_obs, greedy, allowed)
        return actions

    def _explore(self, epsilon: Epsilon) -> tuple[np.ndarray, np.ndarray]:
        if self.held_exploration:
            return random_holds(epsilon, self.action_space, self._holds)
        return random_steps(epsilon, self.action_space, self.n_envs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        assert self.replay_buffer is not None
        if self.steps_per_update is not None and self.gradient_steps < 0:
            before = self.num_timesteps - gradient_steps  # SB3 passes the number of steps that it collected
            gradient_steps = self.num_timesteps // self.steps_per_update - before // self.steps_per_update
        in_learn = self._threads is not None and self._threads.is_open
        if not (in_learn and is_refilling(self.replay_buffer, self.num_timesteps)):
            self.learner.owed_updates += gradient_steps
        may_wait = in_learn and batch_size == self.batch_size and self.num_timesteps < self._total_timesteps
        if not (may_wait and (self.overlap or self.learner.graphed)):
            self._make_owed_updates(batch_size)
            self._log_loss()

    def _make_owed_updates(self, batch_size: int) -> None:
        if owed := self.learner.owed_updates:
            self.learner.owed_updates = 0
            self._log_loss()
            self._update(owed, batch_size)
            self._n_updates += owed

    def _update(self, count: int, batch_size: int) -> None:
        self._train_one(self.learner, count, batch_size)

    def _train_one(self, learner: Learner, count: int, batch_size: int, **options: Any) -> None:
        assert self.replay_buffer is not None
        self._update_learning_rate(learner.policy.optimizer)
        learner.train(self.replay_buffer, self._vec_normalize_env, batch_size, self.gamma, count, **options)

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        # It is saved for the command, which runs no pickled schedule.
        self.uncooled_rate = float(self.lr_schedule(self._current_progress_remaining))
        rate = cooled(self.uncooled_rate, self.num_timesteps, self.cooling_steps)
        rate *= cooldown(self.progress, self.cooldown_fraction)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _log_loss(self) -> None:
        """Reading the loss waits for the GPU, so it is left until the GPU is idle."""
        if (loss := self.learner.read_loss()) is not None:
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/loss", loss)
            if not math.isfinite(loss):
                raise InputError(
                    f"Learning diverged at step {self.num_timesteps:,}: the loss is {loss}. Scale the env's rewards "
                    "and observations down, or lower the learning rate, and go on from a saved model."
                )

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As SB3's. With ``action_masks``, as in sb3-contrib, it gives only actions that they allow."""
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        values, is_batch = predicted_values(self.policy, observation)
        if not deterministic and np.random.rand() < self.exploration_rate:
            values = np.random.random(values.shape)
        actions = best_allowed(values, checked_masks(action_masks, *values.shape))
        return actions if is_batch else actions.squeeze(0), state

    # Saving

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        if self._training_normalizer:
            self.observation_scales = scales_to_json(scales_of(self._training_normalizer))
        write_whole(path, ".zip", partial(super().save, exclude=exclude, include=include))

    def save_replay_buffer(self, path: File) -> None:
        write_whole(path, ".pkl", super().save_replay_buffer)

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: Settings | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As SB3's. A setting in ``custom_objects`` holds as one in ``kwargs`` does."""
        arguments = signature(cls).parameters.keys() - {"policy", "env", "device"}
        settings = {key: value for key, value in (custom_objects or {}).items() if key in arguments}
        overrides = cls._completed_overrides(settings | kwargs)
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **overrides)

    @classmethod
    def _completed_overrides(cls, given: Settings) -> Settings:
        """Saved settings that would outrank those given must give way."""
        implied: Settings = {"exploration_steps": None} if "exploration_fraction" in given else {}
        if given.get("steps_per_update"):
            implied["gradient_steps"] = -1
        return implied | given

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self.learner.random_start = None

    def _excluded_save_params(self) -> list[str]:
        own = ["learner", "_own_schedule", "_training_normalizer", "_is_masked", "_holds", *_WHILE_LEARNING]
        return [*super()._excluded_save_params(), *own, "learn"]  # that is an attribute while the zoo runs it

    def __getstate__(self) -> Settings:
        return {name: value for name, value in vars(self).items() if name not in _WHILE_LEARNING}
