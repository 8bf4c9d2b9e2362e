# Do the fast paths learn as well as the plain ones, at equal settings?
#   sb3-pool study benchmarks/studies/fast_paths.yml --out runs/fast_paths
title: Fast paths beside plain ones
seeds: 3
evaluations: 2
eval_episodes: 8

settings:
  preset: nature
  cooling_steps: 100_000
  n_timesteps: 20_000

tasks:
  Breakout:

methods:
  plain:  # SB3's env pipeline, replay buffer and forward pass, in fp32
    native_env: false
    replay_buffer_class: stable_baselines3.common.buffers.NStepReplayBuffer
    replay_buffer_kwargs: {n_steps: 6}
    buffer_size: 20_000
    policy_kwargs:
      features_extractor_class: changes.PlainCNN
      features_extractor_kwargs: {features_dim: 256}
      optimizer_kwargs: {eps: 1.0e-5}
  fast:
