# demo   build, start a stack with a simulated market, and query it
# test   the Rust tests, then real clients against real processes
# lint   rustfmt, clippy, ruff and mypy
# image  write target/image.tar
# e2e    the cluster tests; see docs/kubernetes.md
# bench  speed beside peers; see docs/performance.md

PYTHON := .venv/bin/python
# Tests that start a stack mostly wait, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 4

.PHONY: demo test lint image e2e bench check-install

demo:
	cargo run --release --locked -p tickstack -- demo

test: .venv/installed
	cargo test --workspace --locked
	$(PYTHON) -m pytest tests

lint: .venv/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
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

check-install:
	e2e/check-install.sh

.venv/installed: requirements-dev.txt
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r requirements-dev.txt
	touch $@
