#!/usr/bin/env bash
# Builds both binaries, statically linked for this Linux machine, and prints the folder that holds them.
set -euo pipefail
cd "$(dirname "$0")/.."

# Naming the target keeps the flag away from procedural macros, which cannot be static.
target=$(rustc --print host-tuple)
RUSTFLAGS='-C target-feature=+crt-static' \
  cargo build --profile dist --locked --target "$target" -p tickstack -p tickstack-operator >&2
realpath "${CARGO_TARGET_DIR:-target}/$target/dist"
