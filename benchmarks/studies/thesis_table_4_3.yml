# The thesis's table 4.3: how often the bandit picks each source. The shares are in sources.csv.
#   sb3-pool study benchmarks/studies/thesis_table_4_3.yml --out runs/thesis_table_4_3
# The bandit sees only the sources' returns and a count of episodes, so the learner is not trained here.
title: "Thesis, table 4.3: the most valuable player"
seeds: 3
evaluations: 1
eval_episodes: 1

settings:
  preset: thesis
  n_envs: 4
  n_timesteps: 300_000
  learning_starts: 1_000_000
  env_kwargs: {max_num_frames_per_episode: 10_000}  # an untrained learner can idle through its evaluations
  strategy_kwargs: {steps: 300_000}

tasks: [AirRaid, Alien, Amidar, BankHeist, Carnival, Centipede, ChopperCommand, DemonAttack, SpaceInvaders]

methods:
  pool: {source_models: starter}
