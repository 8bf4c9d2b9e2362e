# The adaptive strategy, its controls and its ablation, on the tasks that it was tuned on. Run teachers.yml first.
#   sb3-pool study benchmarks/studies/strategy_tuning.yml --out runs/strategy_tuning
title: The adaptive strategy on its tuning tasks
seeds: [10, 11, 12, 13, 14]
evaluations: 20
eval_episodes: 5

settings:
  n_timesteps: 24_000

tasks:  # each target is about the related source's score
  MountainCar:
    env: MountainCar-v0
    env_wrapper: {changes.Physics: {gravity: 0.00275}}
    target: -145
  CartPole:
    env: CartPole-v1
    env_wrapper: {changes.Physics: {length: 0.75, polemass_length: 0.075}}
    target: 475

methods:
  no pool:
  no pool, short exploration: {exploration_steps: 1000}
  held alone: {source_models: held}
  related:
    source_models: &related ["untrained:1", "untrained:2", "runs/teachers/runs/{task}/good", "untrained:3", "untrained:4"]
  related, no imitation: {source_models: *related, strategy_kwargs: {imitation: 0}}
  related, thesis: {source_models: *related, strategy: thesis, strategy_kwargs: {steps: 8000}}
  useless:
    source_models: ["untrained:1", "untrained:2", "untrained:3", "runs/teachers/runs/{task}/losing"]
