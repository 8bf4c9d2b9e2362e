#!/bin/sh
# Checks this machine's GPU, with a first verdict within three minutes, and then times it.
#   ./run benchmarks/gpu.sh
set -eu
cd "$(dirname "$0")/.."

python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch finds no GPU that it can use.")'
if pytest -q -x -m gpu tests/test_learning.py; then
    echo "Verdict: training on this GPU is right, and uses CUDA graphs."
else
    echo 'Verdict: a test fails on this GPU. Train with device="cpu", and report the output above.'
    exit 1
fi
pytest -q -m gpu --ignore tests/test_learning.py
python benchmarks/speed.py no-pool pool-12 name-changed sb3-16-subprocesses large-batch
python benchmarks/curves.py benchmarks/studies/pong_18.yml
