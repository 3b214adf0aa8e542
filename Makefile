BIN := .venv/bin
STOCK := .venv-stock/bin
SETUP := pyproject.toml .python-version
PRODUCT := laidline_stream codecs/laidline_codecs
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
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin $(PRODUCT)
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 $(PRODUCT)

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
