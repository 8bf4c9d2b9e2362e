# The thesis's figure 4.1, with the controls that it lacks. This is its full size; --scale and --tasks cut it down.
#   sb3-pool study benchmarks/studies/thesis_fig_4_1.yml --out runs/thesis_fig_4_1
title: "Thesis, figure 4.1: with and without the pool"
seeds: 5
evaluations: 5
eval_episodes: 3

settings:
  preset: thesis
  n_envs: 8  # the thesis has one; the number of updates per step is the same
  strategy_kwargs: {steps: 300_000}

tasks: [Amidar, Centipede, ChopperCommand, DemonAttack]

methods:
  baseline: {exploration_initial_eps: 0.99, exploration_final_eps: 0.02, exploration_steps: 1_000_000}
  pool: {source_models: starter}
  low epsilon: {exploration_initial_eps: 0.1, exploration_final_eps: 0.02, exploration_steps: 300_000}
  held random: {source_models: held}
  untrained:
    source_models:
      ["untrained:1", "untrained:2", "untrained:3", "untrained:4", "untrained:5", "untrained:6", "untrained:7",
       "untrained:8", "untrained:9", "untrained:10", "untrained:11", "untrained:12"]
