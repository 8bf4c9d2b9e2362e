# Which distance reward helps? A small network, so that many forms can be tried.
#   sb3-pool study benchmarks/studies/pong_search.yml --out runs/pong_search
title: Forms of the distance reward
seeds: 3
evaluations: 4
eval_episodes: 1

settings:
  n_timesteps: 24_000
  policy_kwargs:
    features_extractor_class: sb3_pool_explore.networks.pong.PongCNN
    optimizer_kwargs: {eps: 1.0e-5}

tasks:
  Pong: {target: -15}

methods:
  no shaping:
  potential, manhattan:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: manhattan, weight: 1}}
  potential, arrival:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: arrival, weight: 2}}
  progress, vertical:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: vertical, weight: 2}}
  progress, vertical, approaching:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: vertical, weight: 2, approaching_only: true}}
  progress, arrival:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: arrival, weight: 2}}
  added, vertical, approaching:
    extra_wrappers: {sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: vertical, weight: 0.2, approaching_only: true}}
