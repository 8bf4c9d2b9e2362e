# A model of MiniGrid's 5x5 LavaGap on the 6x6 one. Run old_models.yml first.
#   sb3-pool study examples/studies/minigrid.yml --out runs/minigrid
title: A larger room
seeds: 6

tasks:
  LavaGap:
    env: minigrid:MiniGrid-LavaGapS6-v0
    env_wrapper: minigrid.wrappers.ImgObsWrapper
    n_timesteps: 80_000

methods:
  scratch:
  fine-tune:
    init_from: &old runs/old_models/runs/LavaGap/old
  pool:
    source_models: [*old]
