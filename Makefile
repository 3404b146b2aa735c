# demo   build, start a stack with a simulated market, and query it
# test   the Rust tests, then real clients against real processes
# soak   the long runs; see docs/testing.md
# lint   rustfmt, clippy, ruff and mypy
# image  write target/image.tar
# e2e    the cluster tests; see docs/kubernetes.md
# fuzz   each parser for FUZZ_SECONDS (120); see docs/testing.md
# bench  speed beside peers; see docs/performance.md

PYTHON := .venv/bin/python
# Tests that start a stack mostly wait, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 4

.PHONY: demo test soak lint image e2e fuzz bench check-install

demo:
	cargo run --release --locked -p tickstack -- demo

test: .venv/installed
	cargo test --workspace --locked
	$(PYTHON) -m pytest tests

soak:
	TICKSTACK_SEEDS=10000 nice cargo test --locked --profile soak -p tickstack-sim --test suite every_seed -- --nocapture
	TICKSTACK_KILLS=200 cargo test --workspace --locked --test stack chaos -- --nocapture
	TICKSTACK_FREEZE_SECONDS=60 cargo test --workspace --locked --test stack diverting -- --nocapture

lint: .venv/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	rustfmt --check --edition 2024 bench/probe.rs
	clippy-driver --edition 2024 -D warnings --emit=metadata --out-dir target bench/probe.rs
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy

image:
	e2e/image.sh

e2e: .venv/installed
ifndef E2E_CONTEXT
	e2e/cluster.sh install
	$(MAKE) image
endif
	e2e/run

bench: .venv/installed
	binaries=$$(e2e/build-static.sh) && TICKSTACK_BIN=$$binaries/tickstack $(PYTHON) -m bench

fuzz:
	fuzz/run

check-install:
	e2e/check-install.sh

.venv/installed: requirements-dev.txt
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r requirements-dev.txt
	touch $@
