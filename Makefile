PYTHON ?= python3
BIN := .venv/bin
INTEGRATION := $(BIN)/pytest -q tests/integration --numprocesses=4 --dist=loadfile --no-loadscope-reorder
# The oldest Kubernetes that kubestage supports, and the newest on conda-forge.
VERSIONS ?= 1.29 1.34

.PHONY: demo test test-versions lint e2e e2e-ndb e2e-ndb-long acceptance bench sweep shards soak fuzz manifests clean

demo: .venv/installed
	$(BIN)/kubestage demo

# Two runs, since each process's sandbox would otherwise idle beside the unit tests and halve their speed.
test: .venv/installed
	$(BIN)/pytest -q tests/unit examples --numprocesses=auto --maxprocesses=8 --dist=loadfile
	$(INTEGRATION)

test-versions: .venv/installed
	@failed=; for version in $(VERSIONS); do \
		echo "Kubernetes $$version"; \
		KUBESTAGE_KUBERNETES_VERSION=$$version $(INTEGRATION) $(ARGS) || failed="$$failed $$version"; \
	done; \
	if [ -n "$$failed" ]; then echo "Failed on Kubernetes$$failed" >&2; exit 1; fi

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/tenant/tenants.py examples/tutorial/pages.py examples/howto/accounts.py examples/howto/budgets.py
	$(BIN)/lint-imports

e2e: .venv/installed
	$(BIN)/pytest -qx tests/e2e --ignore=tests/e2e/ndb --numprocesses=2 --dist=loadfile --timeout=900

# One cluster at a time. ARCHIVE is an image from `docker save`, which takes the place of the built one.
e2e-ndb: CASES = tests/e2e/ndb --ignore=tests/e2e/ndb/long -m 'not long'
e2e-ndb-long: CASES = tests/e2e/ndb/long tests/e2e/ndb/test_in_cluster.py
e2e-ndb e2e-ndb-long: .venv/installed
	$(if $(ARCHIVE),,$(BIN)/python -m tests.e2e.images.ndb_programs)
	$(BIN)/pytest -vs $(CASES) --timeout=1800 $(if $(ARCHIVE),--ndb-archive='$(ARCHIVE)') $(ARGS)

acceptance: .venv/installed
	$(BIN)/pytest -v tests/e2e/acceptance.py --timeout=3600 $(if $(IMAGE),--ndb-image='$(IMAGE)') $(ARGS)

bench: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python -m tests.benchmarks $(ARGS)

sweep: .venv/installed
	$(BIN)/pytest -q tests/unit -m sweep --full-sweeps --numprocesses=auto --dist=worksteal --timeout=0

shards: .venv/installed
	$(BIN)/pytest -q tests/integration/shards --full-sweeps --timeout=1800 $(ARGS)

soak: .venv/installed
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

manifests: .venv/installed
	$(BIN)/python deploy/generate.py
	$(BIN)/python docs/generate.py

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

.venv/installed: setup.cfg
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kubestage needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[sandbox,dev]'
	touch $@
