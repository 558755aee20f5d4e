PYTHON ?= python3
BIN := .venv/bin
# uv installs no bytecode, and without it every import of torch compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint test-lowest test-newest test-firefox test-windows docs platforms results bench gpu

demo: .venv/has-core
	$(BIN)/featx demo

# Two processes of one thread each are quicker than one of two.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
test: lint
	$(PYTEST) $(BIN)/pytest -n 2 --dist loadgroup -m 'not slow'

test-slow: .venv/has-test
	$(PYTEST) $(BIN)/pytest -n 2 --dist loadgroup -m slow

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-lowest: .venv/has-core
	$(BIN)/uv venv --seed --allow-existing .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest -e '.[test]' 'torch==2.11.*' 'scikit-learn==1.6.*'
	$(PYTEST) .venv-lowest/bin/pytest -n 2 --dist loadgroup

# The newest Python that `make platforms` can resolve, as a version or an interpreter's path.
NEWEST_PYTHON ?= 3.14
test-newest: $(BIN)/uv
	$(BIN)/uv venv --seed --allow-existing --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --python .venv-newest --upgrade -e '.[test]'
	PYTHONWARNINGS=error $(PYTEST) .venv-newest/bin/pytest -n 2 --dist loadgroup -m 'not slow' -W error

# Later Playwrights send commands that Debian's Firefox lacks.
test-firefox: .venv/has-test
	$(BIN)/uv pip install --python .venv --target .venv-firefox 'playwright==1.58.*'
	PYTHONPATH=.venv-firefox FEATX_FIREFOX=firefox-esr $(PYTEST) $(BIN)/pytest tests/test_page*.py

WINDOWS_TESTS := windows layouts label_formats labels scientific_images exchange estimator
test-windows: $(BIN)/uv
	rm -rf .venv-windows/cache .venv-windows/demo
	FEATX_HOME=.venv-windows/cache tests/wine.sh -m featx demo -o .venv-windows/demo
	$(PYTEST) tests/wine.sh -m pytest -n 2 $(WINDOWS_TESTS:%=tests/test_%.py)

docs: .venv/has-core
	$(BIN)/python docs/cli_reference.py > docs/cli.md
	$(BIN)/python docs/api_reference.py > docs/api.md

platforms: $(BIN)/uv
	$(BIN)/python docs/platform_table.py

results: .venv/has-bench
	$(BIN)/python -m benchmarks.results

bench: .venv/has-bench
	$(BIN)/python -m benchmarks

gpu: .venv/has-test .venv/has-bench
	$(BIN)/python -m benchmarks.gpu

# uv installs these large packages several times faster than pip.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python .venv -e '.$(if $(filter core,$*),,[$*])'
	touch $@
