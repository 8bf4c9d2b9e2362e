# The old models of minigrid.yml, minatar.yml and taxi.yml, each from another variant of its env.
#   sb3-pool study examples/studies/old_models.yml --out runs/old_models
title: Old models
seeds: 1
evaluations: 4

settings: {n_timesteps: 60_000, learning_rate: lin_2e-3, exploration_steps: 10_000}

tasks:
  LavaGap:
    env: minigrid:MiniGrid-LavaGapS5-v0
    n_timesteps: 30_000
    env_wrapper: minigrid.wrappers.ImgObsWrapper
  Breakout:  # three actions, none of them sticky
    env: other_envs:MinBreakout-v0
    env_kwargs: {use_minimal_action_set: true, sticky_action_prob: 0}
  Taxi:
    env: Taxi-v4
    env_wrapper: other_envs.TaxiMasks
    n_steps: 1
    gamma: 0.95

methods:
  old:
