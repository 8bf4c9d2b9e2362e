"""Start from the weights of another game's agent. Its head is carried over to the new joystick.

The learner needs that agent's network, which the `nature` preset has.
"""

import sys

from sb3_pool_explore import DoubleDQN, make_atari_vec_env, preset

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000

env = make_atari_vec_env("Breakout", n_envs=8, seed=0)
DoubleDQN("CnnPolicy", env, init_from="starter:DemonAttack", **preset("nature")).learn(steps).save("breakout")
