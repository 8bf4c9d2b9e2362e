# The set-up of Shao, Jiang and Li: Double DQN on a small network, one input channel, three actions and two phases.
# The paper gives no other settings, so the rest are ours.

atari:
  policy: CnnPolicy
  n_timesteps: 200_000
  n_envs: 8
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
    - sb3_pool_explore.envs.ActionRemap:
        actions: [NOOP, RIGHT, LEFT]  # stay, up, down
    - sb3_pool_explore.envs.PongDistanceReward:
        metric: manhattan
        form: two_phase
        switch_step: 20_000
  frame_stack: 1
  buffer_size: 100_000
  learning_starts: 2000
  batch_size: 32
  steps_per_update: 4
  learning_rate: 5.0e-4
  centered_weights: true
  target_update_interval: 1000
  exploration_steps: 15_000
  exploration_final_eps: 0.02
  policy_kwargs:
    features_extractor_class: sb3_pool_explore.networks.pong.PongCNN
    net_arch: [128]
    optimizer_kwargs: {eps: 1.0e-5}
