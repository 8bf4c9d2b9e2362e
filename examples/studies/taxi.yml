# Gymnasium's Taxi in the rain, with action masks. Run old_models.yml first.
#   sb3-pool study examples/studies/taxi.yml --out runs/taxi
title: Taxi in the rain
seeds: 6

tasks:
  Taxi:
    env: Taxi-v4
    env_kwargs: {is_rainy: true}
    env_wrapper: other_envs.TaxiMasks
    n_steps: 1
    gamma: 0.95
    n_timesteps: 20_000

methods:
  scratch:
  fine-tune:
    init_from: &old runs/old_models/runs/Taxi/old
  pool:
    source_models: [*old]
