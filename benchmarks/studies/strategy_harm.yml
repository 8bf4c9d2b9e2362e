# Does a useless pool slow the learner? CartPole is noisy, so this takes many seeds. Run teachers.yml first.
#   sb3-pool study benchmarks/studies/strategy_harm.yml --out runs/strategy_harm
title: A useless pool on CartPole
seeds: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39]
evaluations: 6
eval_episodes: 4

settings:
  n_timesteps: 12_000

tasks:
  CartPole:
    env: CartPole-v1
    env_wrapper: {changes.Physics: {length: 0.75, polemass_length: 0.075}}
    target: 200

methods:
  no pool:
  useless:
    source_models: ["untrained:1", "untrained:2", "untrained:3", "runs/teachers/runs/{task}/losing"]
