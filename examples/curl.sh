#!/bin/sh
# Submits a sweep to a running `headway serve`, waits until it ends, and prints its tables.
set -eu
call_api() {
  path=$1 && shift
  curl --silent --show-error --fail-with-body --header "Authorization: Bearer ${HEADWAY_TOKEN:-}" \
    "${HEADWAY_URL:-http://localhost:8000}$path" "$@"
}

sweep_path=$(call_api /v1/sweeps --output /dev/null --write-out '%header{location}' --data-binary '
benchmark: {name: quadratic, noise: 0.1}
optimizer: [cm, nag]
mu_max: [0.5, 0.9, 0.99]
epsilon: [0.01, 0.1, 1]
seeds: 3
')
call_api "$sweep_path/events" >/dev/null  # the stream closes when the sweep ends
call_api "$sweep_path/result?format=markdown"
