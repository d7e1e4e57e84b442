# Every target first brings the tools that it needs; see infra/setup/setup.sh.

DIST := target/dist
BUILT := target/release
CARGO := cargo --locked
PYTHON_TOOLS := .tools/python/bin

.PHONY: build demo test test-apps bench lint setup setup-test clean

## A relocatable installation, in target/dist.
build: setup
	$(CARGO) build --release --workspace
	install -D $(BUILT)/telewarp $(DIST)/bin/telewarp
	install -D $(BUILT)/libcuda.so $(DIST)/lib/libcuda.so.1
	ln -sfn libcuda.so.1 $(DIST)/lib/libcuda.so
	$(BUILT)/telewarp-facades $(DIST)/lib client_shim/facades/libraries/*.txt
	install -D $(BUILT)/libtelewarp_audit.so $(DIST)/lib/telewarp/libtelewarp_audit.so
	install -D $(BUILT)/telewarp-worker-amd $(DIST)/lib/telewarp/worker-amd
	install -D $(BUILT)/telewarp-keeper $(DIST)/lib/telewarp/keeper
	install -D $(BUILT)/libamdhip64.so $(DIST)/lib/telewarp/emulator/libamdhip64.so
	ln -sfn "$$(realpath .tools/llvm)" $(DIST)/lib/telewarp/llvm

## Builds an example with plain nvcc, and runs it through Telewarp.
demo: build
	.tools/cuda13/bin/nvcc examples/mandelbrot.cu -o target/mandelbrot
	$(DIST)/bin/telewarp run -- target/mandelbrot

test: setup-test build
	$(CARGO) test --release --workspace --no-fail-fast

## Translates the kernels of llama.cpp and PyTorch; not in CI. For options, APPS=--help.
test-apps:
	@infra/setup/setup.sh apps
	$(CARGO) build --release --workspace --example apps
	$(BUILT)/examples/apps $(APPS)

## Every benchmark, beside its baseline.
bench: setup-test build
	$(CARGO) bench --workspace --bench '*'

lint: setup
	cargo fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- --deny warnings
	$(PYTHON_TOOLS)/ruff check .
	$(PYTHON_TOOLS)/ruff format --check .
	$(PYTHON_TOOLS)/mypy --strict infra
	$(PYTHON_TOOLS)/shellcheck .ci/run $$(git ls-files '*.sh')

setup:
	@infra/setup/setup.sh build

setup-test:
	@infra/setup/setup.sh test

clean:
	cargo clean
