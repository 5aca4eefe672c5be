PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test test-slow test-oldest lint

install: $(READY)

# Bytecode is compiled now, or Prefect's server would spend its first start on that.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode \
		--constraints constraints.txt --editable '.[test,lint]'
	$(BIN)/python -m compileall -q bsse
	touch $@

demo: $(READY)
	$(BIN)/bsse demo

# In the files' own order, or the few long tests would all come last, on one core.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -rfEs

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

# Against the oldest versions that pyproject.toml allows.
test-oldest: BIN := .venv-oldest/bin
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv-oldest --compile-bytecode \
		--resolution lowest-direct --editable '.[test]'
	$(PYTEST) -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
