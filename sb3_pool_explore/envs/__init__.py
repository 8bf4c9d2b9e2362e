"""The native Atari ``VecEnv``, joystick mapping and Pong's distance rewards."""

from sb3_pool_explore.envs.atari import AtariVecEnv, make_atari_vec_env
from sb3_pool_explore.envs.joystick import ActionRemap

__all__ = ["ActionRemap", "AtariVecEnv", "make_atari_vec_env"]
