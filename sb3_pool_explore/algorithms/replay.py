"""Which replay buffer an algorithm gets, and whether a run fits in it."""

from typing import Any

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.replay import FrameReplayBuffer, make_room

_SB3_CHOICES = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


class FrugalReplay(OffPolicyAlgorithm):
    """Mixin that gives images a buffer which keeps each frame once, unless the user names a class.

    SB3 writes its own choice of class into ``replay_buffer_class``, where after a load it would pass for the user's
    and freeze ``n_steps`` and ``gamma``. Here that attribute holds only what the user gave.
    """

    frame_stack: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._is_loading = not kwargs.get("_init_setup_model", True)
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        from_plain_sb3 = vars(self).pop("_is_loading", False) and "pool_explore_format" not in vars(self)
        if from_plain_sb3 and self.replay_buffer_class in _SB3_CHOICES:
            self.replay_buffer_class = None
            self.n_steps = self.n_steps if self.n_steps > 1 else self.replay_buffer_kwargs.get("n_steps", 1)
            self.replay_buffer_kwargs = {
                k: v for k, v in self.replay_buffer_kwargs.items() if k not in ("n_steps", "gamma")
            }
        given = self.replay_buffer_class, dict(self.replay_buffer_kwargs)
        if self.replay_buffer_class is None and self.replay_buffer is None and is_image_space(self.observation_space):
            options: Any = {"frame_stack": self.frame_stack, "n_steps": self.n_steps, "gamma": self.gamma}
            spaces: Any = self.observation_space, self.action_space
            options |= {"device": self.device, "n_envs": self.n_envs, **self.replay_buffer_kwargs}
            self.replay_buffer = FrameReplayBuffer(self.buffer_size, *spaces, **options)
        super()._setup_model()
        self.replay_buffer_class, self.replay_buffer_kwargs = given

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        assert self.replay_buffer is not None
        if self.replay_buffer.n_envs != self.n_envs:
            raise InputError(
                f"The replay buffer was filled by {self.replay_buffer.n_envs} envs, but there are now {self.n_envs}. "
                "Use the same number, or go on without loading the buffer."
            )
        make_room(self.replay_buffer, int(total_timesteps))
        return super()._setup_learn(total_timesteps, *args, **kwargs)
