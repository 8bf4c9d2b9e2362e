"""The native Atari ``VecEnv``, wrappers of actions and Pong's distance rewards."""

from sb3_pool_explore.envs.actions import DiscreteActions
from sb3_pool_explore.envs.atari import AtariVecEnv, make_atari_vec_env
from sb3_pool_explore.envs.episodes import EpisodeRecorder
from sb3_pool_explore.envs.joystick import ActionRemap
from sb3_pool_explore.envs.pong.phases import DistancePhaseCallback
from sb3_pool_explore.envs.pong.rewards import DistanceReward
from sb3_pool_explore.envs.pong.wrappers import PongDistanceReward, VecPongDistanceReward

__all__ = [
    "ActionRemap",
    "AtariVecEnv",
    "DiscreteActions",
    "DistancePhaseCallback",
    "DistanceReward",
    "EpisodeRecorder",
    "PongDistanceReward",
    "VecPongDistanceReward",
    "make_atari_vec_env",
]
