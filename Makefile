# make demo        a report on simulated GPUs
# make test        ruff, mypy, shellcheck, luacheck and every test
# make test-slurm-releases  the cluster tests, at full size, on newer Slurms; needs root
# make test-site   systemd, cgroup v2, NFS and auth/slurm, in a virtual machine; needs root
# make bench       what it costs, beside its peers; takes 20 to 25 minutes
# make demo-slurm  a job on a throw-away Slurm cluster; needs root
# make install     the package, in an environment of its own under PREFIX; EXTRAS=[exporter] adds one

PREFIX ?= /opt/gpu-metrics
BINDIR ?= /usr/local/bin
# The tests mostly wait for jobs, so this may exceed the number of cores.
WORKERS ?= 4
# Debian 13 has Slurm 24.11, and Debian 14 has 26.05.
SUITES ?= trixie forky
GUEST_SUITE ?= trixie
GUEST ?= /var/tmp/gpu-metrics-guests/$(GUEST_SUITE)
PYTEST = .venv/bin/pytest --numprocesses=$(WORKERS) --dist=loadfile \
	$(if $(REQUIRE_CLUSTER),--require-cluster)
SHELL_SCRIPTS = .ci/run hooks/* flux_plugin/*.sh scripts/* tests/cluster/*.sh tests/cluster/gpu-* \
	tests/cluster/site-hook tests/cluster/spy tests/amd/mount.sh tests/flux/gpu-load tests/flux/this-node \
	tests/site/files/init.sh
LUA_FILES = flux_plugin/*.lua tests/flux/*.lua
NEW_VENV = python="$(or $(PYTHON),$$(scripts/find-python))" && "$$python" -m venv

.PHONY: demo test test-cluster test-slurm-releases test-site lint bench demo-slurm install packages clean
.NOTPARALLEL:

demo: .venv-demo/ready
	@.venv-demo/bin/gpu-metrics demo

test: packages lint .kubernetes/ready
	$(PYTEST) --ignore=tests/site $(PYTEST_ARGS)

test-cluster: packages .venv/ready
	@slurmd -V
	$(PYTEST) -m "cluster and not scales" $(PYTEST_ARGS)
	$(PYTEST) -m scales --thorough --numprocesses=0 $(PYTEST_ARGS)

test-slurm-releases:
	for suite in $(SUITES); do scripts/test-on-debian $$suite $(PYTEST_ARGS) || exit; done

test-site: .venv/ready
	scripts/build-guest $(GUEST_SUITE) $(GUEST)
	.venv/bin/pytest tests/site --guest=$(GUEST) $(PYTEST_ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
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

packages:
	@scripts/install-test-packages

.kubernetes/ready:
	@if command -v micromamba >/dev/null; then echo "Setting up $(@D)"; \
		micromamba create -qy -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge \
			etcd kubernetes-helm kubernetes-server && touch $@; \
	else echo "Not installing helm and Kubernetes' API server: there is no micromamba."; fi

.venv/ready: EXTRAS = [dev]
.venv-bench/ready: EXTRAS = [dev,bench]
.venv/ready .venv-demo/ready .venv-bench/ready: pyproject.toml
	@echo "Setting up $(@D)"
	@$(NEW_VENV) --clear $(@D)
	@$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	@touch $@

clean:
	rm -rf .kubernetes .venv .venv-bench .venv-demo .mypy_cache .pytest_cache .ruff_cache
