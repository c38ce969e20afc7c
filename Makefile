# Needs only Python 3.11+ and make. uv is installed into .tools, and the project into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --frozen --all-extras --python "$(PYTHON)"

.PHONY: demo test lint accuracy check-launches

demo: $(UV)
	@$(UV) run --quiet --frozen --no-dev --python "$(PYTHON)" gpufabric plan llama-3.1-70b --system dgx-h100

test: $(UV)
	$(RUN) pytest -q -n 2 --dist loadfile -rfEs

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

accuracy: $(UV)
	$(RUN) python scripts/check_accuracy.py ../shared/tools/score.py

# Gives launch commands to the real programs, which docs/launch.md describes. Needs Linux, Python 3.11,
# shellcheck, and micromamba for llama.cpp. MODELS is a folder of published config.json files.
MODELS ?= ../shared/models
ENGINES := .engines
CHECKS := checks/launch
check-launches: export PATH := $(PATH):$(CURDIR)/$(ENGINES)/llama/bin:$(CURDIR)/$(ENGINES)/serving/bin
check-launches: export HF_HUB_DISABLE_TELEMETRY := 1
check-launches: $(UV) $(ENGINES)/serving/ready $(ENGINES)/training/ready $(ENGINES)/llama
	rm -rf $(ENGINES)/plans && mkdir $(ENGINES)/plans
	$(RUN) python $(CHECKS)/serving_plans.py $(MODELS) $(ENGINES)/plans/serving.json
	$(RUN) python $(CHECKS)/training_plans.py $(ENGINES)/plans/training.json
	shellcheck $(ENGINES)/plans/*/*/launch.sh $(ENGINES)/plans/*/*/job.sbatch
	kubernetes-validate --strict --quiet $(ENGINES)/plans/*/*/kubernetes.yaml
	$(ENGINES)/serving/bin/python $(CHECKS)/serving_check.py $(ENGINES)/plans/serving.json
	$(ENGINES)/training/bin/python $(CHECKS)/training_check.py $(ENGINES)/plans/training.json
	$(ENGINES)/serving/bin/python $(CHECKS)/small_gguf.py $(ENGINES)/plans/small.gguf
	$(RUN) python $(CHECKS)/live_servers.py $(ENGINES)/plans/small.gguf

$(ENGINES)/%/ready: $(CHECKS)/%_requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(@D)/bin/pip install --quiet --no-deps --ignore-requires-python -r $<
	touch $@

$(ENGINES)/llama:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge 'llama.cpp=9222=cpu*'

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
