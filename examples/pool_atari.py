"""Train an Atari game while the starter pool explores it."""

import sys

from sb3_pool_explore import PoolDQN, make_atari_vec_env, preset

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000

env = make_atari_vec_env("DemonAttackNoFrameskip-v4", n_envs=8, seed=0)
model = PoolDQN("CnnPolicy", env, source_models="starter", seed=0, **preset("atari"))
model.learn(steps, progress_bar=True)
print(model.pool_summary())
model.save("demon_attack")
