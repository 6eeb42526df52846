PYTHON ?= python3
BIN := .venv/bin

.PHONY: help setup demo demo-web test test-quick lint lint-python lint-other model benchmark

help:
	@echo 'make setup               build .venv with the development tools, and fetch the model'
	@echo 'make demo [FOLDER=DIR]   send an exam through the service to a throwaway PACS'
	@echo 'make demo-web            open the reading room on a synthetic nursery'
	@echo 'make test                run the tests; as root, first install the programs they need'
	@echo 'make test-quick          test the rules, reports and records, with no other programs and no model'
	@echo 'make lint                check style, types and import directions, and the templates, styles and scripts'
	@echo 'make benchmark           time everything that users call (about 20 minutes)'
	@echo 'make model               train the shipped model again (minutes on a GPU, days without)'

INSTALL := $(BIN)/pip install --disable-pip-version-check --constraint scripts/constraints.txt --editable

# What the service needs, which is all that the demos do.
.venv/service: pyproject.toml scripts/constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/installed: .venv/service
	$(INSTALL) '.[dev]'
	@touch $@

setup: .venv/installed
	$(BIN)/rop model fetch

# make puts FOLDER in the environment. Reading it from there keeps a path with spaces or quotes whole.
demo: .venv/service
	$(BIN)/rop model fetch
	@case "$$FOLDER" in "~/"*) FOLDER="$$HOME/$${FOLDER#??}";; esac; $(BIN)/rop demo $${FOLDER:+"$$FOLDER"}

demo-web: .venv/service
	$(BIN)/rop model fetch
	$(BIN)/rop demo --web

# The tests start hundreds of processes, and where Python may not keep its bytecode each would compile the source.
COMPILE := $(BIN)/python -m compileall -q rop_clinical dicom_node reports rop_worker harness tests/support
# pytest's own processes get the allocator's settings of rop_worker/processes/startup.py.
PYTEST := OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456 \
    $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: setup
	@scripts/test-tools
	@$(COMPILE)
	$(PYTEST)

QUICK_TESTS := tests/rop_clinical tests/reports tests/test_manual.py \
    $(addprefix tests/dicom_node/test_,charset.py header.py laterality.py) \
    $(addprefix tests/rop_worker/,config grading/decide records) \
    $(addprefix tests/rop_worker/pipeline/test_,history.py issue.py notify.py) tests/rop_worker/intake/test_intake.py \
    $(addprefix tests/rop_worker/web/test_,access.py confirmations.py reading.py)

# It skips the tests that need another program, PostgreSQL included. With CI set, a skip would be a failure.
test-quick: .venv/installed
	@$(COMPILE)
	CI= ROP_TEST_QUICK=1 $(PYTEST) -m 'not slow' -rfE $(QUICK_TESTS)

lint: lint-python lint-other

lint-python: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Biome formats and lints JavaScript and CSS. It comes from npm, which scripts/test-tools installs if it is run as root.
BIOME_VERSION := 2.6.12
BIOME_PREFIX := .venv/biome-$(BIOME_VERSION)
BIOME := $(BIOME_PREFIX)/node_modules/.bin/biome
$(BIOME): | .venv/installed
	@command -v npm >/dev/null || scripts/test-tools
	@command -v npm >/dev/null || { echo 'Linting the scripts needs npm. Install it, or run make lint-python alone.' >&2; exit 1; }
	npm install --prefix $(BIOME_PREFIX) --ignore-scripts --no-audit --no-fund @biomejs/biome@$(BIOME_VERSION)

# To put the format right, run djlint with --reformat, and `biome check` with --write.
lint-other: .venv/installed $(BIOME)
	$(BIN)/djlint --check --lint rop_worker/web/templates rop_worker/evaluation/templates
	$(BIOME) ci --error-on-warnings
	grep --recursive --files-with-matches '^#!.*sh$$' .ci scripts | xargs $(BIN)/shellcheck

benchmark: setup
	@scripts/test-tools
	$(BIN)/python -m benchmarks

DATA := $(or $(ROP_TEST_DATA),../shared/data)
CREDIT := HVDROPDB (Agrawal et al., Data in Brief 2024); Shenzhen Eye Hospital (Zhao et al., Scientific Data 2024); adults from IDRiD (Porwal et al., 2018) and HRF (Budai et al., 2013); all CC BY 4.0
model: .venv/installed
	$(BIN)/rop train $(DATA)/hvdropdb $(DATA)/shenzhen --recipe screen --adults $(DATA)/adult/images --lasered $(DATA)/laser \
	    --work runs/shipped --out rop_worker/grading/bundles/default --name pune-shenzhen --credit "$(CREDIT)"
	cp runs/shipped/screen/out-of-fold.csv docs/figures/
