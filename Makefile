PYTHON ?= python3
# requirements-2.20.txt has the same with TensorFlow 2.20.
REQUIREMENTS ?= requirements.txt
DEVICE ?= cpu
SIZE ?= base
BIN := .venv/bin
PIP := $(BIN)/python -m pip

.PHONY: setup setup-gpu setup-tpu demo test test-slow test-full test-gpu lint bench bench-cpu bench-gpu

setup: .venv/installed

.venv/installed: $(REQUIREMENTS) pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else "Python 3.11 to 3.13 is needed. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing packages. TensorFlow is large, so this takes a few minutes."
	$(PIP) install --quiet -r $(REQUIREMENTS)
	$(PIP) install --quiet --no-deps --editable .
	touch $@

setup-gpu: setup
	$(PIP) install --quiet --constraint $(REQUIREMENTS) --editable ".[gpu]"
	@echo "Now try it: $(BIN)/xlnet-tf check"

# The text and serving packages ask for `tensorflow` by name, so the TPU's build can only replace it afterwards.
# A later libtpu has renamed a symbol that this build looks up as it loads. `--tpu=NAME` needs cloud-tpu-client.
setup-tpu:
	rm -f .venv/installed
	$(MAKE) setup REQUIREMENTS=requirements-2.20.txt
	$(PIP) uninstall --quiet --yes tensorflow tensorflow-tpu
	$(PIP) install --quiet --constraint requirements-2.20.txt tensorflow-tpu==2.20.0 libtpu==0.0.14 cloud-tpu-client
	@echo "Now try it: $(BIN)/xlnet-tf check --tpu=local"

demo: setup
	$(BIN)/xlnet-tf demo

test: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow and not gpu"

test-slow: setup
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-full: test test-slow

test-gpu: setup
	$(BIN)/pytest -m gpu

bench: bench-$(DEVICE)

bench-cpu: setup
	$(PIP) install --quiet --constraint $(REQUIREMENTS) --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed --size=$(SIZE) $(WORK)

# The peers get an environment of their own, since PyTorch's CUDA packages would overwrite TensorFlow's.
bench-gpu: setup
	test -x .venv/peers/bin/python || $(PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet torch==2.13.0 transformers==5.27.1 sentencepiece protobuf
	PEER_PYTHON=.venv/peers/bin/python $(BIN)/python -m benchmarks.speed --device=gpu --size=$(SIZE) $(WORK)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/branches.py
