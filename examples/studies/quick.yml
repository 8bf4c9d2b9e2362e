# A small study that needs no files: do held random actions help on Acrobot?
#   sb3-pool study examples/studies/quick.yml --out runs/quick
title: Held random actions on Acrobot
seeds: 4
evaluations: 6
eval_episodes: 4

settings:
  n_timesteps: 9000

tasks:
  Acrobot-v1:
    target: -200

methods:
  no pool:
  held random:
    source_models: [held]
