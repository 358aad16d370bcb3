PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
NEWEST := .venv/newest
LIVEKIT = $(shell grep -o 'livekit-agents>=[^"]*' pyproject.toml)
QUICK := -q -n 3 --dist worksteal -m "not slow"
WIRE := tests/plugins/vendors/wire
RELEASE := -c 'from importlib.metadata import version; print("livekit-agents", version("livekit-agents"))'

.PHONY: demo test test-slow test-lowest test-newest lint bench

demo: .venv/.runnable
	$(BIN)/voice-supervisor demo

test: .venv/.installed
	$(BIN)/pytest $(QUICK)

# The oldest LiveKit, with each of our other requirements at its floor.
test-lowest: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[test]'
	@$(LOWEST)/bin/python $(RELEASE)
	$(LOWEST)/bin/pytest $(QUICK)

# The newest LiveKit whose own dependencies install. It is upgraded in a step of its own, since
# the Groq plugin holds it back for as long as the OpenAI plugin lags behind it.
test-newest: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST) --editable '.[test]'
	$(BIN)/uv pip install --quiet --python $(NEWEST) --upgrade-package livekit-agents '$(LIVEKIT)'
	@$(NEWEST)/bin/python $(RELEASE)
	$(NEWEST)/bin/pytest $(QUICK)

# Virtual time cannot be disturbed, and calls on the wire mostly wait. The rest needs the cores.
test-slow: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[piper,whisper]'
	$(BIN)/pytest -q -rs -n auto -m 'surplus or hypothesis' --hypothesis-profile full
	$(BIN)/pytest -q -rs -n 4 --dist worksteal -m 'slow and not surplus' $(WIRE)
	$(BIN)/pytest -q -rs -m 'slow and not surplus' --ignore $(WIRE)

bench: .venv/.installed
	$(BIN)/python -m bench $(PARTS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.runnable

# The demo needs no development tools, and none of the tests' plugins.
.venv/.runnable: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@
