# The adaptive strategy, its controls and its ablation, on the tasks that it was tuned on. Run teachers.yml first.
#   sb3-pool study benchmarks/studies/strategy_tuning.yml --out runs/strategy_tuning
title: The adaptive strategy on its tuning tasks
seeds: [10, 11, 12, 13, 14]
evaluations: 30
eval_episodes: 4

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
  no pool: {exploration_steps: 1000}  # it beat the preset's 5,000 here
  related:
    source_models: &related ["untrained:1", "untrained:2", "runs/teachers/runs/{task}/good", "untrained:3", "untrained:4"]
    n_timesteps: 12_000
  related, no loan: {source_models: *related, strategy_kwargs: {lend: false}, n_timesteps: 12_000}
  related, turns only: {source_models: *related, strategy_kwargs: {imitation: 0}}
  related, thesis: {source_models: *related, strategy: thesis, strategy_kwargs: {steps: 8000}}
