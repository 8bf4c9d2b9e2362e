# The README's run beside its controls, at about a third of its length.
#   sb3-pool study benchmarks/studies/freeway.yml --out runs/freeway
title: The starter pool on Freeway
seeds: [1, 2, 3]
evaluations: 3
eval_episodes: 1

settings:
  preset: nature
  cooling_steps: 100_000
  n_timesteps: 48_000

tasks:
  Freeway: {target: 20}

methods:
  no pool:
  starter: {source_models: starter}
  held alone: {source_models: held}
