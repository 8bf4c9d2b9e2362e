# The defaults of pool_dqn and double_dqn, in rl-zoo3's format.

atari:
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 1_000_000
  learning_starts: 2000
  batch_size: 64
  steps_per_update: 16
  n_steps: 3
  dueling: true
  advantage_learning: 0.7
  orthogonal_steps: true
  learning_rate: 1.5e-3
  cooling_steps: 50_000
  cooldown_fraction: 0.25
  target_update_interval: 64
  tau: 0.04
  held_exploration: true
  exploration_steps: 15_000
  exploration_final_eps: 0.01
  policy_kwargs:
    features_extractor_class: sb3_pool_explore.networks.compact.CompactCNN
    net_arch: []
    n_bins: 51
    optimizer_class: torch.optim.AdamW
    optimizer_kwargs: {eps: 1.0e-5, weight_decay: 0.2}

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
