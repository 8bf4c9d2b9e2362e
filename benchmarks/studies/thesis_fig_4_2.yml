# The thesis's figure 4.2, at its full size.
#   sb3-pool study benchmarks/studies/thesis_fig_4_2.yml --out runs/thesis_fig_4_2
title: "Thesis, figure 4.2: the pool against fine-tuning"
seeds: 5
evaluations: 5
eval_episodes: 3

settings:
  preset: thesis
  n_envs: 8
  strategy_kwargs: {steps: 300_000}

tasks: [SpaceInvaders]

methods:
  baseline: &scratch {exploration_initial_eps: 0.99, exploration_final_eps: 0.02, exploration_steps: 1_000_000}
  pool: {source_models: ["starter:Carnival", "starter:AirRaid", "starter:DemonAttack"]}
  fine-tuned: {<<: *scratch, init_from: "starter:DemonAttack"}
