# The settings of Ying Li's thesis (table 4.1 and section 4.1). What it leaves unstated is SB3's default.
# With source_models, the strategy supplies the thesis's schedules for epsilon and for the pool.

atari:
  policy: CnnPolicy
  n_timesteps: 1_000_000
  n_envs: 1
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  strategy: thesis
  buffer_size: 10_000
  steps_per_update: 4
  loss: squared
  policy_kwargs:
    features_extractor_kwargs: {features_dim: 256}
  # These two follow the Atari example of OpenAI Baselines, on which the thesis was built.
  learning_starts: 10_000
  target_update_interval: 1000
