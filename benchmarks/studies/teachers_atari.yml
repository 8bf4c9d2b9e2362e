# Related sources for held_out_atari.yml: agents of the same games with sticky actions.
#   sb3-pool study benchmarks/studies/teachers_atari.yml --out runs/teachers_atari
title: Atari teachers
seeds: [100]
evaluations: 1
eval_episodes: 5

settings:
  preset: nature
  cooling_steps: 100_000
  n_timesteps: 180_000
  env_kwargs: {repeat_action_probability: 0.25}

tasks: [Amidar, ChopperCommand, SpaceInvaders]

methods:
  good: {algo: double_dqn}
