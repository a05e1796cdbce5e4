#!/usr/bin/env bash
# Runs the CUDA fuzzer under compute-sanitizer's memcheck and racecheck. Needs a GPU.
# usage: tools/sanitize_cuda.sh [SEEDS]   (each seed is one random call of each op,
# repeated with out= where the op takes it; default 120. A few long calls are always added.)
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=tests${PYTHONPATH:+:$PYTHONPATH}
seeds=${1:-120}
workers=4
share=$(((seeds + workers - 1) / workers))

pids=()
for tool in memcheck racecheck; do
  for ((first = 0; first < seeds; first += share)); do
    compute-sanitizer --tool "$tool" --error-exitcode 1 \
      "${PYTHON:-python3}" -m support.cuda_fuzz "$first" $((first + share)) &
    pids+=($!)
  done
done
status=0
for pid in "${pids[@]}"; do wait "$pid" || status=1; done
exit $status
