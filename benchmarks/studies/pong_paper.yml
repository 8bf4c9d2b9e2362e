# The Pong paper's figures 1 and 4 (loss.png), with the game's own score beside them (steps.png).
#   sb3-pool study benchmarks/studies/pong_paper.yml --out runs/pong_paper
title: The Pong paper's two phases
seeds: 3
evaluations: 4
eval_episodes: 1

settings:
  preset: pong_paper
  n_timesteps: 32_000
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
    - sb3_pool_explore.envs.ActionRemap: {actions: [NOOP, RIGHT, LEFT]}

tasks:
  Pong: {target: -15}

methods:
  no shaping:
  euclidean:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {metric: euclidean, form: two_phase, switch_step: 12_000}
  manhattan:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {metric: manhattan, form: two_phase, switch_step: 12_000}
  chessboard:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {metric: chessboard, form: two_phase, switch_step: 12_000}
  city_block:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {metric: city_block, form: two_phase, switch_step: 12_000}
