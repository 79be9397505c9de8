# make demo        a report on simulated GPUs
# make test        the linters and every test
# make test-fast   the tests that need no root, scheduler or browser
# make test-oldest-python   the same on Python 3.10; needs micromamba
# make test-slurm-releases  the cluster tests, at full size, on newer Slurms; needs root
# make test-site   systemd, cgroup v2, NFS and auth/slurm, in a virtual machine; needs root
# make test-packages  installs, upgrades and removes the deb, and checks the RPM; needs root
# make test-ansible   the Ansible role, against the test cluster; needs root
# make soak        10,000 jobs under faults on the test cluster; needs root, and takes hours
# make bench       what it costs, beside its peers; takes about an hour
# make demo-slurm  a job on a throw-away Slurm cluster; needs root
# make install     the package, in an environment of its own under PREFIX; EXTRAS=[exporter] adds one
# make dist        a wheel, a deb and an RPM in dist/; `make wheel`, `make deb` and `make rpm` build one
# make reference   docs/reference/commands.md, from the commands' help texts

PREFIX ?= /opt/gpu-metrics
BINDIR ?= /usr/local/bin
DIST ?= dist
# Raise it to package the same version again, as with newer libraries.
DIST_RELEASE ?= 1
DIST_GZIP_LEVEL ?= 6
DIST_MAINTAINER ?= gpu-metrics maintainers <maintainers@gpu-metrics.invalid>
# The compiled libraries in a package fit one minor version of Python. RHEL 8, 9 and 10 have 3.12.
DEB_PYTHON ?= $(shell .venv-dist/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
RPM_PYTHON ?= 3.12
# The tests mostly wait for jobs, so this may exceed the number of cores.
WORKERS ?= 5
FAST_WORKERS ?= 2
# Debian 13 has Slurm 24.11, and Debian 14 has 26.05.
SUITES ?= trixie forky
GUEST_SUITE ?= trixie
GUEST ?= /var/tmp/gpu-metrics-guests/$(GUEST_SUITE)
OLDEST_PYTHON = 3.10
PYTEST_OPTIONS = --dist=loadfile --no-loadscope-reorder $(if $(FORBID_SKIPS),--forbid-skips)
PYTEST = .venv/bin/pytest --numprocesses=$(WORKERS) $(PYTEST_OPTIONS) \
	$(if $(REQUIRE_CLUSTER),--require-cluster) $(addprefix --ignore=,$(SEPARATE_TESTS))
FAST_TESTS = $(wildcard tests/finish tests/index tests/promises tests/query tests/sampler tests/unit)
# Each of these has a target of its own.
SEPARATE_TESTS = tests/ansible tests/packages tests/site
SHELL_SCRIPTS = .ci/run etc/ondemand/python hooks/* flux_plugin/*.sh scripts/* tests/cluster/*.sh tests/cluster/gpu-* \
	tests/cluster/site-hook tests/cluster/spy tests/cluster/until-told tests/amd/mount.sh \
	tests/flux/gpu-load tests/flux/this-node tests/site/files/init.sh tests/soak/work \
	packaging/build-* packaging/stage packaging/deb/p* packaging/installed/*activate \
	ansible/roles/*/files/*.sh
LUA_FILES = flux_plugin/*.lua tests/flux/*.lua
VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' src/gpu_metrics/__init__.py)
WHEEL = $(abspath $(DIST))/gpu_metrics-$(VERSION)-py3-none-any.whl
PACKAGING = PATH="$(CURDIR)/.venv-dist/bin:$$PATH" DIST_GZIP_LEVEL=$(DIST_GZIP_LEVEL) \
	DIST_MAINTAINER="$(DIST_MAINTAINER)" \
	SOURCE_DATE_EPOCH=$${SOURCE_DATE_EPOCH:-$$(git log -1 --format=%ct 2>/dev/null || date +%s)}
PIP_OPTIONS ?= --quiet
NEW_VENV = python="$(or $(PYTHON),$$(scripts/find-python))" && "$$python" -m venv

.PHONY: demo test test-all test-slow test-fast test-oldest-python test-cluster test-slurm-releases \
	test-site test-packages test-ansible soak lint lint-python lint-scripts bench demo-slurm \
	install dist wheel deb rpm reference packages clean
# Most targets need the packages first. .ci/run knows which can overlap.
ifndef MAY_OVERLAP
.NOTPARALLEL:
endif

demo: .venv-demo/ready
	@.venv-demo/bin/gpu-metrics demo

test: packages lint .kubernetes/ready test-all

test-all: .venv/ready
	$(PYTEST) $(PYTEST_ARGS)

test-slow: .venv/ready
	$(PYTEST) $(addprefix --ignore=,$(FAST_TESTS)) $(PYTEST_ARGS)

test-fast: .venv/ready
	.venv/bin/pytest --numprocesses=$(FAST_WORKERS) $(PYTEST_OPTIONS) $(FAST_TESTS) $(PYTEST_ARGS)

test-oldest-python: .venv-oldest/ready
	.venv-oldest/bin/pytest --numprocesses=$(FAST_WORKERS) $(PYTEST_OPTIONS) -p no:cacheprovider \
		$(FAST_TESTS) $(PYTEST_ARGS)

test-cluster: packages .venv/ready
	@slurmd -V
	$(PYTEST) -m "cluster and not scales" $(PYTEST_ARGS)
	$(PYTEST) -m scales --thorough --numprocesses=0 $(PYTEST_ARGS)

test-slurm-releases:
	for suite in $(SUITES); do scripts/test-on-debian $$suite $(PYTEST_ARGS) || exit; done

test-site: .venv/ready
	scripts/build-guest $(GUEST_SUITE) $(GUEST)
	.venv/bin/pytest tests/site --guest=$(GUEST) $(PYTEST_ARGS)

test-packages: packages .venv/ready
	@scripts/install-test-packages fish lintian man-db mandoc rpm rpmlint zsh
	.venv/bin/pytest tests/packages $(PYTEST_ARGS)

test-ansible: packages .venv/ready deb
	@scripts/install-test-packages dpkg-dev
	@.venv/bin/pip install $(PIP_OPTIONS) ansible-core
	.venv/bin/pytest tests/ansible $(PYTEST_ARGS)

soak: packages .venv/ready
	.venv/bin/python -m tests.soak $(SOAK)

lint: lint-python lint-scripts

lint-python: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

lint-scripts:
	@if command -v shellcheck >/dev/null; then set -x; shellcheck $(SHELL_SCRIPTS); \
	else echo "Skipped shellcheck: it is not installed."; test -z "$(REQUIRE_CLUSTER)"; fi
	@if command -v luacheck >/dev/null; then set -x; luacheck --quiet --std=lua51 $(LUA_FILES); \
	else echo "Skipped luacheck: it is not installed."; test -z "$(REQUIRE_CLUSTER)"; fi

bench: packages .venv-bench/ready
	@.venv-bench/bin/python -m benchmarks $(BENCH)

demo-slurm: packages .venv/ready
	@.venv/bin/python -m tests.cluster.demo

install:
	umask 022 && $(NEW_VENV) "$(PREFIX)" && "$(PREFIX)/bin/pip" install --quiet ".$(EXTRAS)"
	mkdir -p "$(BINDIR)"
	ln -sf "$(PREFIX)/bin/gpu-metrics" "$(BINDIR)/gpu-metrics"

dist: deb rpm

wheel: .venv-dist/ready
	@$(PACKAGING) uv build --quiet --wheel --no-create-gitignore --out-dir "$(DIST)"
	@echo "Built $(WHEEL)"

deb: wheel
	@$(PACKAGING) packaging/build-deb "$(WHEEL)" $(VERSION) $(DIST_RELEASE) $(DEB_PYTHON)

rpm: wheel
	@$(PACKAGING) packaging/build-rpm "$(WHEEL)" $(VERSION) $(DIST_RELEASE) $(RPM_PYTHON)

reference: .venv/ready
	.venv/bin/python packaging/manual reference docs/reference/commands.md

packages:
	@scripts/install-test-packages

.kubernetes/ready:
	@if command -v micromamba >/dev/null; then echo "Setting up $(@D)"; \
		micromamba create -qy -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge \
			etcd kubernetes-helm kubernetes-server && touch $@; \
	else echo "Not installing helm and Kubernetes' API server: there is no micromamba."; fi

.venv-oldest/ready: pyproject.toml
	@echo "Setting up $(@D)"
	@rm -rf $(@D)
	@micromamba create -qy -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge --no-pyc \
		python=$(OLDEST_PYTHON) pip
	@$(@D)/bin/pip install $(PIP_OPTIONS) --editable ".[test]"
	@touch $@

.venv-dist/ready: pyproject.toml
	@echo "Setting up $(@D)"
	@$(NEW_VENV) --clear $(@D)
	@$(@D)/bin/pip install $(PIP_OPTIONS) "uv>=0.9.6" --editable .
	@touch $@

.venv/ready: EXTRAS = [dev]
.venv-bench/ready: EXTRAS = [dev,bench]
.venv/ready .venv-demo/ready .venv-bench/ready: pyproject.toml
	@echo "Setting up $(@D)"
	@$(NEW_VENV) --clear $(@D)
	@$(@D)/bin/pip install $(PIP_OPTIONS) --editable ".$(EXTRAS)"
	@touch $@

clean:
	rm -rf .kubernetes .venv .venv-bench .venv-demo .venv-dist .venv-oldest dist \
		.import_linter_cache .mypy_cache .pytest_cache .ruff_cache
