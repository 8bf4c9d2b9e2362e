# Do the MLP and quantile paths learn as well as SB3's and sb3-contrib's, at equal settings?
#   sb3-pool study benchmarks/studies/fast_paths_mlp.yml --out runs/fast_paths_mlp
title: Fast MLP paths beside plain ones
seeds: 5
evaluations: 6
eval_episodes: 4

settings:
  n_timesteps: 12_000
  policy: MlpPolicy
  buffer_size: 12_000
  learning_starts: 500
  batch_size: 64
  train_freq: 4
  gradient_steps: 1
  n_steps: 5
  learning_rate: 1.0e-3
  target_update_interval: 250
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  policy_kwargs: {net_arch: [128, 128]}

tasks:
  CartPole-v1:

methods:
  DQN: {algo: dqn}
  DoubleDQN: {algo: double_dqn}
  QRDQN: {algo: qrdqn, policy_kwargs: &quantiles {net_arch: [128, 128], n_quantiles: 10}}
  PoolQRDQN: {algo: pool_qrdqn, policy_kwargs: *quantiles}
