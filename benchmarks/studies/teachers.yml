# Sources for the strategy studies, trained on the unchanged tasks: good ones, and ones trained to lose.
#   sb3-pool study benchmarks/studies/teachers.yml --out runs/teachers
title: Teachers
seeds: 1
evaluations: 5

tasks:
  CartPole: {env: CartPole-v1, n_timesteps: 30_000}
  MountainCar: {env: MountainCar-v0, n_timesteps: 60_000}
  Acrobot: {env: Acrobot-v1, n_timesteps: 30_000}
  LunarLander: {env: LunarLander-v3, n_timesteps: 150_000, n_steps: 3, gamma: 0.995, exploration_steps: 20_000, exploration_final_eps: 0.05}

methods:
  good: {source_models: [held], learning_rate: lin_2e-3}
  losing: {env_wrapper: changes.Losing, n_timesteps: 5000}
