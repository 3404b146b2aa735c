#!/usr/bin/env bash
# Installs the binary from this folder and from the last commit's git URL, and runs each one's demo somewhere else.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() {
  local root=$scratch/$1
  shift
  # A debug build in the usual folder shares the tests' compiled dependencies. It also takes target/debug/tickstack
  # away, until the next build.
  cargo install --quiet --locked --debug --target-dir target --root "$root" "$@"
  (cd "$scratch" && "$root/bin/tickstack" demo --once) | tee "$scratch/answer"
  grep -q AAPL "$scratch/answer"
}

check path --path sidecar
check git --git "file://$PWD" --rev "$(git rev-parse HEAD)" tickstack
