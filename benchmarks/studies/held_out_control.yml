# The adaptive strategy on two tasks that it was not tuned on. Run teachers.yml first. LunarLander needs Box2D.
#   sb3-pool study benchmarks/studies/held_out_control.yml --out runs/held_out_control
title: The adaptive strategy on held-out control tasks
seeds: [40, 41, 42, 43, 44]
evaluations: 30
eval_episodes: 3

tasks:  # each target is the related source's mean score less one standard deviation of its games
  Acrobot:
    env: Acrobot-v1
    env_wrapper: {changes.Physics: {LINK_MASS_2: 1.3}}
    n_timesteps: 20_000
    target: -123
  LunarLander:
    env: LunarLander-v3
    env_kwargs: {gravity: -11.5}
    n_timesteps: 45_000
    n_steps: 3
    gamma: 0.995
    target: 223

methods:
  no pool:
  no pool, short exploration: {exploration_steps: 1000}
  held alone: {source_models: held}
  related:
    source_models: ["untrained:1", "untrained:2", "runs/teachers/runs/{task}/good", "untrained:3", "untrained:4"]
  useless:
    source_models: ["untrained:1", "untrained:2", "untrained:3", "runs/teachers/runs/{task}/losing"]
