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
  added, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: arrival, weight: 0.1}
  added, euclidean:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: euclidean, weight: 0.3, reach: 12}
  potential, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: arrival, weight: 0.5}
  added, approaching:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: added, metric: vertical, weight: 0.1, approaching_only: true}
  progress, arrival:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: progress, metric: arrival, weight: 0.7}
  potential, euclidean:
    extra_wrappers:
      sb3_pool_explore.envs.PongDistanceReward: {form: potential, metric: euclidean, weight: 1}
