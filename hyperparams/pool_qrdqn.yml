# The defaults of pool_qrdqn, in rl-zoo3's format. They follow pool_dqn.yml where the two have the same arguments.

atari:
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 300_000
  learning_starts: 2000
  batch_size: 64
  steps_per_update: 16
  n_steps: 6
  learning_rate: 5.0e-4
  cooling_steps: 1_000_000
  target_update_interval: 1000
  exploration_steps: 15_000
  exploration_final_eps: 0.02
  centered_weights: true
  policy_kwargs:
    n_quantiles: 50
    features_extractor_kwargs: {features_dim: 256}

default:
  policy: MlpPolicy
  n_timesteps: 50_000
  buffer_size: 100_000
  learning_starts: 500
  batch_size: 128
  train_freq: 16
  steps_per_update: 4
  n_steps: 5
  learning_rate: 1.0e-3
  target_update_interval: 250
  exploration_steps: 5000
  exploration_final_eps: 0.02
  policy_kwargs:
    n_quantiles: 10
    net_arch: [128, 128]
