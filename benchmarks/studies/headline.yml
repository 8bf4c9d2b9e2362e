# Score against wall time: the Atari preset with no pool, beside SB3's DQN with the zoo's tuned settings.
#   sb3-pool study benchmarks/studies/headline.yml --out runs/headline
title: Wall time to a score
seeds: 3
evaluations: 4
eval_episodes: 4

tasks:
  Pong:
  RoadRunner:
  MsPacman:

methods:
  SB3:
    algo: dqn
    n_timesteps: 185_000
    exploration_fraction: 5.4  # epsilon falls over about a million steps, as it does in the zoo's run of ten million
  ours: {n_timesteps: 44_000, cooling_steps: 100_000}
