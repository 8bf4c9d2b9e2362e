# The defaults of pool_dqn and double_dqn, in rl-zoo3's format.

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
  dueling: true
  learning_rate: 5.0e-4
  cooling_steps: 1_000_000
  target_update_interval: 1000
  exploration_steps: 15_000
  exploration_final_eps: 0.02
  centered_weights: true
  policy_kwargs:
    features_extractor_kwargs: {features_dim: 256}
    optimizer_kwargs: {eps: 1.0e-5}

default:
  policy: MlpPolicy
  n_timesteps: 50_000
  n_envs: 1
  buffer_size: 100_000
  learning_starts: 500
  batch_size: 128
  train_freq: 16
  steps_per_update: 4
  n_steps: 5
  gamma: 0.99
  learning_rate: 1.0e-3
  target_update_interval: 250
  exploration_steps: 5000
  exploration_final_eps: 0.02
  policy_kwargs:
    net_arch: [128, 128]
