# For a GPU with many cores: pool_dqn.yml's Atari entry with four times the envs, the batch and every span of steps.

atari:
  policy: CnnPolicy
  n_timesteps: 10_000_000
  n_envs: 64
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 1_000_000
  learning_starts: 8000
  batch_size: 256
  steps_per_update: 64
  n_steps: 6
  dueling: true
  learning_rate: 5.0e-4
  cooling_steps: 4_000_000
  target_update_interval: 4000
  exploration_steps: 60_000
  exploration_final_eps: 0.02
  centered_weights: true
  policy_kwargs:
    features_extractor_kwargs: {features_dim: 256}
    optimizer_kwargs: {eps: 1.0e-5}
