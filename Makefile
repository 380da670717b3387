# make reproduce [PROFILE=quick|default|paper] [DATA=path] [SCENE=path LABELS=path] [SET="name=value …"]
#                [SCHEDULER=tcp://host:8786]
PROFILE = default
DATA =
SCENE =
LABELS =
SET =

# Users' text reaches Python through the environment, so neither make nor a shell ever parses it.
export MVMISS_PROFILE := $(value PROFILE)
export MVMISS_DATA := $(value DATA)
export MVMISS_SCENE := $(value SCENE)
export MVMISS_LABELS := $(value LABELS)
export MVMISS_SET := $(value SET)
unexport PROFILE DATA SCENE LABELS SET SCHEDULER
MAKEOVERRIDES =
ifdef SCHEDULER
export MVMISS_SCHEDULER := $(value SCHEDULER)
endif
export MVMISS_CACHE ?= $(CURDIR)/.cache
export JUPYTER_PREFER_ENV_PATH = 1

# PYTHON=… uses an environment that already has mvmiss. `mvmiss init` records its own in .python.
ifneq ($(wildcard .python),)
PYTHON := $(shell cat .python)
endif
ifeq ($(filter file command,$(origin PYTHON)),)
PYTHON := .venv/bin/python
READY := .venv/ready
endif
PY = "$(PYTHON)"

.PHONY: reproduce measured test test-types test-library test-notebooks lab notebooks benchmark

reproduce: $(READY)
	@$(PY) -m mvmiss reproduce

lab: $(READY)
	$(PY) -m jupyterlab notebooks

# The rest needs a checkout.
test: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	@$(MAKE) --no-print-directory --jobs=3 PYTHON=$(PY) test-types test-library test-notebooks

test-types: $(READY)
	$(PY) -m mypy

# Most tests are too small for threads, so processes share out the cores.
ONE_THREAD = OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
test-library: $(READY)
	$(ONE_THREAD) $(PY) -m pytest -q --doctest-modules --numprocesses=2 --dist=worksteal
test-notebooks: $(READY)
	$(ONE_THREAD) LOKY_MAX_CPU_COUNT=1 $(PY) -m pytest -q --nbval --nbval-current-env notebooks

# Renews the outputs that the notebooks are committed with.
notebooks: $(READY)
	TQDM_DISABLE=1 $(PY) -m nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		notebooks/*.ipynb notebooks/howto/*.ipynb

# Renews data/measured/<set> from the multi-view set DATA.
measured: $(READY)
	@$(PY) -m mvmiss reproduce --keep --set "studies=[views] image_size=64 training.epochs=15 retrieval.epochs=15 training.batch=32 retrieval.batch=32 missing_shares=[]"

benchmark: $(READY)
	$(PY) -m benchmarks $(ONLY)

NEW_ENOUGH = import sys; sys.version_info >= (3, 11) or sys.exit("mvmiss needs python3 3.11 or newer first on the PATH.")
.venv/ready: pyproject.toml constraints.txt
	@.venv/bin/python -c '$(NEW_ENOUGH); import pip' 2>/dev/null || { python3 -c '$(NEW_ENOUGH)' && python3 -m venv --clear .venv; }
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
