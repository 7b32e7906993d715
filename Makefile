PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV := .venv
BIN := $(VENV)/bin
SUDO := $(shell test "$$(id -u)" = 0 || echo sudo)
APT := $(SUDO) apt-get update -q && $(SUDO) apt-get install -q -y --no-install-recommends

.PHONY: demo test lint system-packages

demo: $(VENV)/.has-demo
	$(BIN)/edged demo $(ARGS)

test: $(VENV)/.has-dev system-packages
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -c 'import ensurepip' || { $(APT) python3-venv; }
	$(PYTHON) -m venv $(VENV)

# The tests run picamera2 without its encoders, which would need compiling.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	test $* != dev || $(BIN)/pip install --no-deps picamera2
	touch $@

system-packages:
	@export PATH="$$PATH:/usr/sbin"; \
	for program in mosquitto mosquitto_sub openssl cc; do command -v $$program >/dev/null || missing=1; done; \
	test -z "$$missing" || { $(APT) mosquitto mosquitto-clients openssl gcc libc6-dev; }
