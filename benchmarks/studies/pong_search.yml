# Which distance reward helps? A screen on one seed; pong_default.yml then tests the winner on new seeds.
#   sb3-pool study benchmarks/studies/pong_search.yml --out runs/pong_search
title: Forms of the distance reward
seeds: [10]
evaluations: 2
eval_episodes: 2

settings:
  n_timesteps: 28_000

tasks:
  Pong: {target: -15}

methods:
  no shaping:
  potential, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: arrival, weight: 2}
  added, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: arrival, weight: 0.3}
  added, approaching:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: vertical, weight: 0.3, approaching_only: true}
  progress, approaching:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: vertical, weight: 2, approaching_only: true}
  potential, vertical:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: vertical, weight: 2}
  added, vertical:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: vertical, weight: 0.3}
  progress, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: arrival, weight: 2}
