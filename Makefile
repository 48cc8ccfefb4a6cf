# Each target sets up what it needs, in .venv and .cache.
PYTHON ?= python3
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# More workers than two cores, since many tests wait on sockets.
PYTEST := $(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/real
SERVERS := .cache/llama.cpp-6441 .cache/llama.cpp-9222 .cache/ollama-0.24.0
EVAL_MODEL := .cache/SmolLM2-1.7B-Instruct
NPM_CLIENTS := tests/real/npm/node_modules
# Where a network namespace can be made, third-party programs see nothing but loopback.
OFFLINE = $(if $(shell unshare -n ip link set lo up 2>/dev/null && echo yes),unshare -n sh -c 'ip link set lo up && exec "$$@"' --)

.PHONY: demo install test test-all test-real test-browser test-install lint docs bench eval fuzz
.DELETE_ON_ERROR:

demo: install
	@$(BIN)/ssefix demo

install: .venv/.installed

test: .venv/.dev
	$(PYTEST) -m 'not (slow or real or install or browser)' --hypothesis-profile quick

test-all: .venv/.dev
	$(PYTEST)

test-real: .venv/.dev $(SERVERS:=/.installed) $(NPM_CLIENTS)/.installed .cache/agents/.pinned
	$(OFFLINE) $(BIN)/pytest -q -m real $(ARGS)

test-browser: .venv/.dev
	$(OFFLINE) $(BIN)/pytest -q -m browser $(ARGS)

test-install: .venv/.dev
	$(BIN)/pytest -q -m install

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	npm run --silent lint

docs: install
	for page in rules mends; do \
	  $(BIN)/python -m tools.$${page}_page > .venv/page.md && mv .venv/page.md docs/$$page.md || exit; \
	done

bench: install
	$(BIN)/python -m bench $(ARGS)

eval: .venv/.dev .cache/ollama-0.24.0/.installed $(EVAL_MODEL)/.downloaded
	$(OFFLINE) $(BIN)/python -m tests.real.evaluation $(EVAL_MODEL) $(ARGS)

fuzz: .venv/.dev
	$(INSTALL) atheris==3.0.0
	$(BIN)/python -m tests.fuzz framing -max_total_time=600
	$(BIN)/python -m tests.fuzz markers -max_total_time=600

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ssefix needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch .venv/.installed $@

.cache/%/.installed:
	$(if $(CONDA),,$(error the real servers come from conda-forge, which takes micromamba, mamba or conda))
	rm -rf $(@D)
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge '$(subst -,=,$*)=cpu*'
	@touch $@

$(EVAL_MODEL)/.downloaded: | .venv/.dev
	$(INSTALL) huggingface_hub==2.8.0
	$(BIN)/hf download HuggingFaceTB/$(notdir $(@D)) config.json model.safetensors \
	  tokenizer.json tokenizer_config.json special_tokens_map.json --local-dir $(@D)
	@touch $@

node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund
	@touch $@

$(NPM_CLIENTS)/.installed: tests/real/npm/package.json
	npm install --prefix tests/real/npm --no-package-lock --no-audit --no-fund
	@touch $@

.cache/agents/.pinned: tests/real/agents/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
