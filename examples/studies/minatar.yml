# MinAtar's Breakout with all six actions, which now stick. Run old_models.yml first.
#   sb3-pool study examples/studies/minatar.yml --out runs/minatar
title: More actions, and sticky ones
seeds: 6

tasks:
  Breakout:
    env: other_envs:MinBreakout-v0
    n_timesteps: 20_000

methods:
  scratch:
  fine-tune:
    init_from: &old {source: runs/old_models/runs/Breakout/old, action_map: [0, 1, 3]}
  pool:
    source_models: [*old]
