# The thesis's table 4.2: three agents on each other's games. Nothing learns; each source plays every life of its run,
# and its mean return (clipped, per life, as in the thesis) is in sources.csv.
#   sb3-pool study benchmarks/studies/thesis_table_4_2.yml --out runs/thesis_table_4_2
# For whole-game scores as a heat map, use `sb3-pool audition`.
title: "Thesis, table 4.2: agents on each other's games"
seeds: 3
evaluations: 1
eval_episodes: 1

settings:
  preset: thesis
  n_envs: 4
  n_timesteps: 30_000  # about the thesis's 300 lives, over the seeds
  learning_starts: 1_000_000
  env_kwargs: {max_num_frames_per_episode: 10_000}  # an untrained learner can idle through its evaluations
  strategy_kwargs: {final_probability: 1}
  exploration_initial_eps: 0.02

tasks: [DemonAttack, Carnival, SpaceInvaders]

methods:
  uniform: {source_models: uniform}
  DemonAttack: {source_models: "starter:DemonAttack"}
  Carnival: {source_models: "starter:Carnival"}
  SpaceInvaders: {source_models: "starter:SpaceInvaders"}
