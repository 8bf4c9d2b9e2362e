"""Start from the weights of another game's agent. Its head is carried over to the new joystick."""

import sys

from sb3_pool_explore import DoubleDQN, make_atari_vec_env, preset

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000

env = make_atari_vec_env("Breakout", n_envs=8, seed=0)
DoubleDQN("CnnPolicy", env, init_from="starter:DemonAttack", **preset("atari")).learn(steps).save("breakout")
