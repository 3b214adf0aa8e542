BIN := .venv/bin
STOCK := .venv-stock/bin
SETUP := pyproject.toml .python-version
# Only the standard library differs between systems, so these runs leave out the rest, and are quick.
AS_SYSTEM := $(BIN)/mypy laidline_stream codecs/laidline_codecs --config-file= --cache-dir=/dev/null \
	--no-site-packages --ignore-missing-imports --platform
EXTRAS := all,pesq,pyaudio,pipecat,livekit,train

.PHONY: demo test lint stock

demo: .venv/.base
	$(BIN)/laidline-stream demo

test: .venv/.dev stock
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile
	$(STOCK)/pytest -q tests/stock

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(AS_SYSTEM) darwin
	$(AS_SYSTEM) win32

stock: .venv-stock/.done

.venv/.base: $(SETUP)
	@.ci/new-venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

# uv makes these large installs quick.
.venv/.dev: $(SETUP)
	@.ci/new-venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e '.[$(EXTRAS)]' --group dev
	@touch $@

.venv-stock/.done: .venv/.dev
	@.ci/new-venv .venv-stock
	$(BIN)/uv pip install -q --python $(STOCK)/python -e '.[sims,pesq,webrtc,pipecat,livekit]' --group stock
	@touch $@
