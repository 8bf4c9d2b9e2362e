# The adaptive strategy on three games that it was not tuned on. Run teachers_atari.yml first.
#   sb3-pool study benchmarks/studies/held_out_atari.yml --out runs/held_out_atari
title: The adaptive strategy on held-out games
seeds: [40, 41, 42]
evaluations: 3
eval_episodes: 4

settings:
  preset: nature
  cooling_steps: 100_000
  n_timesteps: 30_000
  env_kwargs: {max_num_frames_per_episode: 10_000}

tasks: [Amidar, ChopperCommand, SpaceInvaders]

methods:
  no pool:
  related: {source_models: ["untrained:1", "runs/teachers_atari/runs/{task}/good", "untrained:2"]}
  starter: {source_models: starter}
  useless: {source_models: ["untrained:1", "untrained:2", "untrained:3"], strategy_kwargs: {extra_sources: []}}
  held alone: {source_models: held}
