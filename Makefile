# Each target makes the environment that it needs. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install --quiet --compile-bytecode

# The tests start hundreds of interpreters, which should not each compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-adapters test-sandbox test-search test-exhaustive test-live test-releases test-lowest
.PHONY: lint bench bench-blame bench-diagnose bench-folder bench-load bench-world clean

demo: .venv/.core
	@PATH="$(CURDIR)/$(BIN):$$PATH" replaykit demo
	@echo "(First: source $(BIN)/activate)"

test: .venv/.test
	$(BIN)/pytest -n auto -m "not slow and not exhaustive and not live"

# The rest of what .ci/run tests. The three targets after it each take one folder, whole.
test-slow: .venv/.test
	$(BIN)/pytest -n auto -m "slow and not exhaustive and not live and not releases"

test-adapters test-sandbox test-search: test-%: .venv/.test
	$(BIN)/pytest -n auto tests/$**

test-exhaustive: .venv/.test
	$(BIN)/pytest -n auto -m exhaustive

test-live: .venv/.test
	$(BIN)/pytest -m live

# These two make environments of their own, and so are no part of .ci/run.
test-releases: .venv/.test
	$(BIN)/pytest -m releases -v -rx tests/adapters/test_releases.py

# The tests that use each dependency, but for those that need an SDK, which would bring newer ones with it.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(UV) --python .venv-lowest/bin/python --resolution lowest-direct -e ".[cluster,otlp,s3]" "pytest>=9" \
		"pytest-asyncio>=1.3" "pytest-xdist>=3.6"
	.venv-lowest/bin/pytest -k "not real_sdk and not real_models and not rate_limited" \
		$(patsubst %,tests/*/test_%.py,demo diagnosis_rules exporting kept_files pools stores stress terminal viewer)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks.recording
	$(BIN)/python -m benchmarks.recording.profile
	$(BIN)/python -m benchmarks.hooks
	$(BIN)/python -m benchmarks.long_runs
	$(BIN)/python -m benchmarks.checkpoints
	$(BIN)/python -m benchmarks.probes
	$(BIN)/python -m benchmarks.sandbox
	$(BIN)/python -m benchmarks.importing

bench-diagnose: .venv/.test
	$(BIN)/python -m benchmarks.diagnose $(if $(DATA),--data $(DATA))

bench-blame: .venv/.core
	$(BIN)/python -m benchmarks.blame --seeds test --methods first-error last-step replaykit

bench-folder: .venv/.core
	$(BIN)/python -m benchmarks.folder.coins
	$(BIN)/python -m benchmarks.folder.lab

bench-world: .venv/.core
	$(BIN)/python -m benchmarks.outside.agreement

bench-load: .venv/.test
	$(BIN)/python -m benchmarks.load

clean:
	rm -rf .venv .venv-* build replaykit-demo*

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.core: pyproject.toml | $(BIN)/uv
	$(UV) --python $(BIN)/python -e .
	@touch $@

.venv/.test: pyproject.toml | $(BIN)/uv
	$(UV) --python $(BIN)/python -e ".[test,lint]"
	@touch $@

.venv/.bench: pyproject.toml | $(BIN)/uv
	$(UV) --python $(BIN)/python -e ".[bench]"
	@touch $@

# CrewAI needs older SDKs than the rest. Its tests are skipped until this is made.
.venv-crewai/.ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-crewai
	$(UV) --python .venv-crewai/bin/python -e . "crewai==1.15.44"
	@touch $@
