# The default distance reward beside no shaping, on the nature preset.
#   sb3-pool study benchmarks/studies/pong_default.yml --out runs/pong_default
title: Distance rewards beside no shaping
seeds: 3
evaluations: 6
eval_episodes: 1

settings:
  preset: nature
  cooling_steps: null
  n_timesteps: 120_000

tasks:
  Pong: {target: 0}

methods:
  no shaping:
  potential:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: arrival, weight: 0.5}
