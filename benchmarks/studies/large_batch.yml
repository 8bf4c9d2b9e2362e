# Does the large_batch preset learn?
#   sb3-pool study benchmarks/studies/large_batch.yml --out runs/large_batch
title: The large_batch preset on Pong
seeds: 3
evaluations: 8
eval_episodes: 3

settings:
  n_timesteps: 400_000

tasks:
  Pong: {target: 0}

methods:
  large_batch: {preset: large_batch}
