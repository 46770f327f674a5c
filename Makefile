# Each target sets up what it needs in $(VENV). ARGS goes to the program that it runs:
#   make demo ARGS="--data DIR"    make test ARGS="-k pool"    make bench ARGS="vgg --avx2"

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NATIVE_SOURCES := setup.py $(shell find nnkit/_ext -type f \
	! -name '*.so' ! -name '*.py' ! -name '*.pyc' ! -name '*.pyi')

.PHONY: demo test test-slow check-memory test-gpu gpu-check lint docs bench bench-all wheel check-install build clean
.PHONY: sanitize check-compilers check-arm check-hard-use check-accuracy check-pretrained fuzz
.PHONY: check-chainer-libraries

demo: build $(VENV)/has-examples
	$(BIN)/python examples/train_cnn.py $(ARGS)

test: build $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

# On a GPU if there is one, or else on the host. Where CuPy cannot be installed, the tests skip.
test-gpu: build $(VENV)/has-test
	-@$(MAKE) --silent --no-print-directory $(VENV)/has-test-gpu
	$(BIN)/python -m pytest -n 2 tests/gpu $(ARGS)

# Arrays of more than 2^31 elements among them, so one test at a time. They need 12 GB free.
test-slow: build $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m pytest -rs tests/slow $(ARGS)

# Trains for 20 minutes on changing shapes, and fails if memory grows.
check-memory: build
	$(BIN)/python -m checks.memory $(ARGS)

# Times two trainings on the same cores, denormal weights and Ctrl-C. Needs a quiet machine.
check-hard-use: build
	$(BIN)/python -m checks.hard_use $(ARGS)

# The workloads' convolutions against PyTorch in float64.
check-accuracy: build $(VENV)/has-bench
	$(BIN)/python -m checks.accuracy $(ARGS)

# Published models against transformers and timm. It downloads them.
check-pretrained: build $(VENV)/has-bench $(VENV)/has-pretrained
	$(BIN)/python -m checks.pretrained $(ARGS)

# Models of three Chainer libraries against Chainer's losses. It downloads the libraries.
check-chainer-libraries: build $(VENV)/has-test
	$(BIN)/python -m checks.chainer_libraries $(ARGS)

# Needs a real GPU. Unlike the others, it uses $(PYTHON) as it is and installs nothing.
gpu-check:
	$(PYTHON) -m checks.gpu_check $(ARGS)

# Each of these compiles the kernels anew, under build/. Its script says what it needs.
sanitize: $(VENV)/has-build $(VENV)/has-test
	$(BIN)/python -m checks.sanitize $(ARGS)

check-compilers: $(VENV)/has-build $(VENV)/has-test
	$(BIN)/python -m checks.compilers $(ARGS)

check-arm: $(VENV)/has-build
	$(BIN)/python -m checks.arm $(ARGS)

# Mutated files for each reader, under caps on memory and time. Linux only.
fuzz: build $(VENV)/has-test
	$(BIN)/python -m checks.fuzz $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd %.pxi,$(NATIVE_SOURCES))

docs: build
	$(BIN)/python docs/make_api.py

bench: build $(VENV)/has-bench
	$(BIN)/python -m benchmarks.race $(ARGS)

# Every benchmark, into result/, then the tables and docs/performance.svg. Accuracy comes last, so
# that the report is made even if it fails.
bench-all: build $(VENV)/has-bench $(VENV)/has-bench-all $(VENV)/has-openvino $(VENV)/has-pretrained
	mkdir -p result
	$(BIN)/python -m benchmarks.race --json result/race.json --tuned untrimmed compiled
	$(BIN)/python -m benchmarks.race --avx2 --json result/race-avx2.json
	$(BIN)/python -m benchmarks.sweep --json result/sweep.json
	$(BIN)/python -m benchmarks.sweep --avx2 --json result/sweep-avx2.json
	$(BIN)/python -m benchmarks.functions --json result/functions.json
	$(BIN)/python -m benchmarks.inference --json result/inference.json
	$(BIN)/python -m benchmarks.pretrained --json result/pretrained.json
	$(BIN)/python -m benchmarks.scaling --json result/scaling.json
	$(BIN)/python -m benchmarks.account --json result/account.json
	$(BIN)/python -m benchmarks.trainer --json result/trainer.json
	$(BIN)/python -m benchmarks.distributed --json result/distributed.json
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m checks.accuracy --json result/accuracy.json

# The sdist, and a wheel built from that sdist, into dist/. For Linux.
wheel: $(VENV)/has-wheel
	rm -rf dist build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist
	$(BIN)/abi3audit --strict --summary dist/*.whl
	$(BIN)/python -m checks.wheel dist/*.whl

# Installs what `make wheel` built, and the last commit. More Pythons: ARGS="--python python3.14".
check-install: | $(BIN)/python
	$(BIN)/python -m checks.install $(ARGS)

# A second make, which sees that a fresh installation has already compiled everything.
build: $(VENV)/installed
	@$(MAKE) --silent --no-print-directory $(VENV)/compiled

clean:
	rm -rf build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache $(VENV)/compiled
	find nnkit -name '*.so' -delete
	find nnkit tests examples benchmarks checks docs -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "nnkit needs Python 3.11 or later, and $(PYTHON) is older or missing."; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

# has-NAME holds the requirements of an extra in pyproject.toml, or those of the build. They are
# installed apart from nnkit, which pip would otherwise compile again for each extra.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	@$(BIN)/python -c 'import tomllib; \
		file = tomllib.load(open("pyproject.toml", "rb")); project = file["project"]; \
		extras = dict(project["optional-dependencies"], build=file["build-system"]["requires"]); \
		print(*project["dependencies"], *extras["$*"], sep="\n")' > $@.txt
	$(PIP_INSTALL) -r $@.txt
	@mv $@.txt $@

# Without its dependencies, which are NumPy and a package that reports usage.
$(VENV)/has-openvino: | $(BIN)/python
	$(PIP_INSTALL) --no-deps openvino
	@touch $@

$(VENV)/installed: $(VENV)/has-build
	@echo "Compiling the kernels, which takes a minute or two."
	$(PIP_INSTALL) --no-build-isolation --editable .
	@touch $@ $(VENV)/compiled

$(VENV)/compiled: $(NATIVE_SOURCES)
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@
