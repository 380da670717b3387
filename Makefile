# make reproduce [PROFILE=quick|default|paper] [DATA=path] [SET="name=value …"] [SCHEDULER=tcp://host:8786]
PROFILE = default
DATA =
SET =

# Users' text reaches Python through the environment, so neither make nor a shell ever parses it.
export MVMISS_PROFILE := $(value PROFILE)
export MVMISS_DATA := $(value DATA)
export MVMISS_SET := $(value SET)
unexport PROFILE DATA SET SCHEDULER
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
PAGES = $(patsubst notebooks/%.ipynb,$(OUT)/%.html,$(sort $(wildcard notebooks/[0-9][0-9]_*.ipynb)))

.PHONY: reproduce report test lab notebooks benchmark
.DELETE_ON_ERROR:
.NOTPARALLEL:

reproduce: $(READY)
	@out=$$($(PY) -m mvmiss.study.run prepare) && $(MAKE) --no-print-directory report OUT="$$out" PYTHON=$(PY)

ifdef OUT
report: $(OUT)/index.html
	@echo "The report is $<"

$(OUT)/index.html: $(PAGES)
	@$(PY) -m mvmiss.study.run front $(OUT)

$(OUT)/%.html: notebooks/%.ipynb $(OUT)/.inputs/%.json
	@$(PY) -m mvmiss.study.run page $@
endif

lab: $(READY)
	$(PY) -m jupyterlab notebooks

# The rest needs a checkout.
test: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -m pytest -q
	TQDM_DISABLE=1 $(PY) -m pytest -q --nbval --nbval-current-env notebooks

# Renews the outputs that the notebooks are committed with.
notebooks: $(READY)
	TQDM_DISABLE=1 $(PY) -m nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		notebooks/*.ipynb notebooks/howto/*.ipynb

benchmark: $(READY)
	$(PY) -m benchmarks $(ONLY)

.venv/ready: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
