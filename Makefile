# Each target does its own set-up. It needs Python 3.10 or newer.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev,onnx,pocl
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
# The tests start many processes. Each would compile the package's source again, and start threads for BLAS that only spin.
unexport PYTHONDONTWRITEBYTECODE
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo test lint tables test-tflite-runtime test-plugins test-arm

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto $(ARGS)

# Writes what follows from the code: the generated pages in docs/reference, and tests/public_api.txt.
tables: $(INSTALLED)
	$(BIN)/python tests/operator_table.py
	$(BIN)/python tests/op_reference.py
	$(BIN)/python tests/primitive_reference.py
	$(BIN)/python tests/onnx_op_list.py
	$(BIN)/python tests/test_public_api.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that go through an interpreter, with tflite-runtime 2.14 and NumPy 1 as the host. Needs Python 3.11 or older.
test-tflite-runtime:
	$(MAKE) test VENV=.venv-tflite-runtime EXTRAS=$(EXTRAS),tflite-runtime ARGS="--host tflite_runtime -m hosted $(ARGS)"

# CpuAcc's conformance on three emulated Arm cores. Needs Debian's qemu-user and gcc-aarch64-linux-gnu.
test-arm:
	.ci/arm $(ARGS)

# As a plugin's author would: the built wheel and the two example packages in a clean environment, away from the sources.
test-plugins:
	rm -rf .venv-plugins
	$(PYTHON) -m venv .venv-plugins
	.venv-plugins/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir .venv-plugins . examples/tiny_backend/ examples/toy_npu/
	.venv-plugins/bin/pip install --quiet --disable-pip-version-check .venv-plugins/*.whl ai-edge-litert==2.4.1 pytest
	cd .venv-plugins && bin/pytest -c /dev/null --rootdir . -q -p delegate.testing.plugin --pyargs delegate.testing.conformance --backend Tiny,ToyNpu --effort 0
	cd .venv-plugins && bin/pytest -c /dev/null --rootdir . -q -p delegate.testing.plugin --pyargs delegate.testing.conformance --backend EdgeNpu -k "int8 and not uint8"

# The PoCL from pip cannot compile for CPUs newer than itself, such as Zen 5. There, root gets Debian's, and others the cure.
$(INSTALLED): pyproject.toml setup.py $(wildcard native/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$(EXTRAS)]"
	$(BIN)/python -c 'import delegate; delegate.Delegate("GpuAcc")' 2>/dev/null || { \
		[ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends pocl-opencl-icd; \
	} || $(BIN)/delegate backends --backend GpuAcc
	touch $@
