#!/bin/sh
# Everything that needs a GPU: checks the CUDA path, times it, then runs the studies at their full size.
#   ./run benchmarks/gpu.sh
set -eu
cd "$(dirname "$0")/.."

study() {
    name=$1
    shift
    sb3-pool study "benchmarks/studies/$name.yml" --out "runs/gpu/$name" "$@"
}

pytest tests/test_learning.py -k cuda
python benchmarks/speed.py pool-12 name-changed sb3-16-subprocesses large-batch
study fast_paths --seeds 8
study headline --workers 1  # runs that share the GPU would slow each other's clocks
sb3-pool study benchmarks/studies/teachers_atari.yml --out runs/teachers_atari --scale 10
study held_out_atari --seeds 5 --scale 10
study pong_18 --seeds 5
for name in thesis_table_4_2 thesis_table_4_3 thesis_fig_4_2 thesis_fig_4_1; do
    study "$name"
done
