# Each target sets up its own virtual environment on first use.
PYTHON ?= python3
SOURCES := setup.py $(shell find hans $(wildcard ops) -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]')
DEV := .venv/bin

.PHONY: demo test lint test-cross test-avx512 test-sanitized test-install test-emulated test-libraries fuzz fuzz-short gpu-pack gpu-check bench clean

demo: .venv-demo/ready
	.venv-demo/bin/python -m benchmarks.demo

test: .venv/ready
	$(DEV)/python -m pytest -q

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	PATH="$(DEV):$$PATH" cython-lint $(filter %.pyx %.pxd,$(SOURCES))
	$(DEV)/mypy
	tests/platforms/imports.sh $(DEV)/lint-imports

# The instruction set that this machine lacks, under qemu. Needs Debian or Ubuntu.
test-cross: .venv/ready
	tests/platforms/cross.sh $(DEV)/python

# On any machine, through SIMDe.
test-avx512: .venv/ready
	tests/platforms/avx512.sh $(DEV)/python

test-sanitized: .venv/ready
	tests/platforms/sanitized.sh $(DEV)/python

# Each target for FUZZ_SECONDS, on a corpus that is kept. TARGETS="frame container" picks some.
FUZZ_SECONDS ?= 600
fuzz: .venv/ready
	fuzz/run.sh $(DEV)/python build/corpus -max_total_time=$(FUZZ_SECONDS)

fuzz-short: .venv/ready
	rm -rf build/corpus-short
	fuzz/run.sh $(DEV)/python build/corpus-short --short

test-install: .venv/ready
	tests/platforms/install.sh $(DEV)/python

test-emulated: .venv/ready
	tests/platforms/emulated.sh $(DEV)/python

# Lightning, diffusers, and the Trainer on two ranks and across kills. Too heavy for .ci/run.
test-libraries: .venv/ready
	$(DEV)/python -m pip install --quiet --editable '.[dev,libraries]'
	$(DEV)/python -m pytest -q tests/libraries/check_*.py

gpu-pack:
	$(PYTHON) -m tests.platforms.gpu_pack

# In the caller's own environment, which has torch with CUDA. Once the wheels are packed, it needs no network.
gpu-check:
	test -d build/gpu-wheels || $(PYTHON) -m tests.platforms.gpu_pack
	$(PYTHON) -m tests.platforms.gpu_check

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.tensors
	.venv-bench/bin/python -m benchmarks.processes
	.venv-bench/bin/python -m benchmarks.files
	.venv-bench/bin/python -m benchmarks.unparsed
	.venv-bench/bin/python -m benchmarks.limits
	.venv-bench/bin/python -m benchmarks.training
	.venv-bench/bin/python -m benchmarks.training_steps
	.venv-bench/bin/python -m benchmarks.weights
	.venv-bench/bin/python -m benchmarks.operators
	.venv-bench/bin/python -m benchmarks.opening
	.venv-bench/bin/python -m benchmarks.patches
	.venv-bench/bin/python -m benchmarks.chains
	.venv-bench/bin/python -m benchmarks.solid
	.venv-bench/bin/python -m benchmarks.threads
	.venv-bench/bin/python -m benchmarks.quantised # needs llama-quantize

clean:
	rm -rf .venv .venv-demo .venv-bench build dist *.egg-info
	find hans -name '*.so' -delete

.venv/ready: EXTRAS = dev
.venv-demo/ready: EXTRAS = hub
.venv-bench/ready: EXTRAS = bench
.venv/ready .venv-demo/ready .venv-bench/ready: pyproject.toml $(SOURCES)
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
