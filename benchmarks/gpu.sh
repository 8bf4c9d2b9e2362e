#!/bin/sh
# Everything that needs a GPU: checks the CUDA path, times it, then runs the studies at their full size.
#   ./run benchmarks/gpu.sh
set -eu
cd "$(dirname "$0")/.."

pytest tests/test_learning.py -k cuda
python benchmarks/speed.py sb3 pool-12 name-changed sb3-16-subprocesses large-batch
sb3-pool study benchmarks/studies/precision.yml --out runs/gpu/precision --seeds 8 --scale 5
sb3-pool study benchmarks/studies/pong_18.yml --out runs/gpu/pong_18 --seeds 5
for study in thesis_table_4_2 thesis_table_4_3 thesis_fig_4_2 thesis_fig_4_1; do
    sb3-pool study "benchmarks/studies/$study.yml" --out "runs/gpu/$study"
done
