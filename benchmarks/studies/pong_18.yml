# How far Pong gets with the default distance reward and a learning rate that falls to zero.
#   sb3-pool study benchmarks/studies/pong_18.yml --out runs/pong_18
title: Pong to +18
seeds: 1
evaluations: 6
eval_episodes: 3

settings:
  preset: nature
  cooling_steps: null
  n_timesteps: 300_000
  learning_rate: lin_4e-4

tasks:
  Pong: {target: 18}

methods:
  potential: {extra_wrappers: sb3_pool_explore.envs.PongDistanceReward}
