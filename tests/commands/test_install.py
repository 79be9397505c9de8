"""install slurm on sites of each shape, staged with --root so that no daemon or right is needed."""

import os
import re
import subprocess

import pytest

from gpu_metrics.admin.install.slurm.edits import PROLOG_LINE


@pytest.fixture
def site(tmp_path):
    """A Slurm prefix with no headers, whose slurmd only tells its release."""

    def make(slurm_conf, release="22.05.8", **files):
        prefix = tmp_path / "slurm"
        files |= {"etc/slurm.conf": slurm_conf, "sbin/slurmd": f"#!/bin/sh\necho slurm {release}"}
        for name, text in files.items():
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (prefix / name).write_text(text)
            (prefix / name).chmod(0o755)
        return "--slurm-prefix", prefix, "--root", tmp_path / "image"

    return make


def edits(done):
    assert done.returncode == 0, done.stderr
    steps = re.findall(r"\d\. (.*(?:\n {3}\S.*)*):\n {7}(.*)", done.stdout)[:-2]
    return [(" ".join(instruction.split()), line) for instruction, line in steps]


def lines(done):
    return [line for _, line in edits(done)]


def test_the_timer_gets_the_path_to_a_slurm_in_an_unusual_place(gpu_metrics, site, tmp_path):
    gpu_metrics("install", "slurm", *site(""))
    unit = (tmp_path / "image/etc/systemd/system/gpu-metrics-sweep.service").read_text()
    assert f'Environment="PATH={tmp_path}/slurm/sbin:{tmp_path}/slurm/bin:' in unit
    assert "SuccessExitStatus" not in unit


def test_without_a_compiler_it_says_so_and_sets_up_the_rest(gpu_metrics, site, tmp_path):
    done = gpu_metrics("install", "slurm", "--store", "/a b/#x", *site(""), CC="no-such-cc")
    assert "there is no C compiler" in " ".join(done.stdout.split())
    assert lines(done) == [
        "Epilog=/etc/gpu-metrics/epilog",
        "Prolog=/etc/gpu-metrics/prolog",
        "PrologFlags=Alloc",
    ]
    etc = tmp_path / "image/etc/gpu-metrics"
    assert 'store: "/a b/#x"\n' in (etc / "config.yaml").read_text()
    assert not re.search("(?m)^optional", (etc / "plugstack.conf").read_text())
    for hook in ("prolog", "epilog"):
        assert subprocess.run([etc / hook], env={}).returncode == 0

    gpu_metrics("uninstall", "slurm", *site(""))
    assert os.listdir(etc) == ["config.yaml"]


def test_a_dry_run_writes_nothing(gpu_metrics, site, tmp_path):
    done = gpu_metrics("install", "slurm", "--dry-run", *site(""))
    assert f"would write {tmp_path}/image/etc/gpu-metrics/prolog" in done.stdout
    assert not (tmp_path / "image").exists()


def test_new_releases_get_lines_around_the_sites_own(gpu_metrics, site):
    included = {
        "etc/hooks.c1.conf": "prolog=/a # Prolog=/etc/gpu-metrics/prolog\r\nEpilog=\\\n/b\r\n"
    }
    options = site(
        "ClusterName=C1\nPrologFlags=Serial\ninclude hooks.%c.conf\n", "24.11.5", **included
    )
    epilog, prolog, flags = edits(gpu_metrics("install", "slurm", *options))
    assert epilog[0].endswith("hooks.c1.conf, add before the first Epilog= line")
    assert prolog[0].endswith("hooks.c1.conf, add after the last Prolog= line")
    assert flags[1] == "PrologFlags=Serial,Alloc"


def test_old_releases_never_get_a_second_line_which_would_hide_the_sites(gpu_metrics, site):
    scripts = {"etc/pro": "#!/bin/bash\ntrap cleanup EXIT\n", "etc/epi": "#!/usr/bin/python3\n"}
    options = site("Prolog=pro\nEpilog=epi\nPrologFlags=x11", **scripts)
    epilog, prolog = edits(gpu_metrics("install", "slurm", *options))
    assert "as its first act" in epilog[0]
    assert (prolog[0].endswith("add after the #! line"), prolog[1]) == (True, PROLOG_LINE)


def test_a_link_in_a_glob_is_named_to_run_in_the_right_place(gpu_metrics, site):
    scripts = {"etc/p/00-first.sh": "", "etc/e/99-reset.sh": ""}
    options = site("Prolog=p/*.sh\nEpilog=e/*\nPrologFlags=Contain", **scripts)
    epilog, prolog = lines(gpu_metrics("install", "slurm", *options))
    assert epilog.endswith("/etc/e/zz-gpu-metrics")
    assert prolog.endswith("/etc/p/00-00-gpu-metrics.sh")


def test_another_writer_of_admincomment_moves_the_token(gpu_metrics, site, tmp_path):
    script = {"etc/end.sh": "#!/bin/sh\nsacctmgr modify job set AdminComment=x"}
    gpu_metrics("install", "slurm", *site("EpilogSlurmctld=end.sh", **script))
    config = (tmp_path / "image/etc/gpu-metrics/config.yaml").read_text()
    assert "\nrecord_field: SystemComment\n" in config


def test_headers_of_another_release_are_not_built_against(gpu_metrics, site, compiler):
    headers = {
        "include/slurm/spank.h": "",
        "include/slurm/slurm_version.h": "#define SLURM_VERSION_NUMBER 0x170b04",
    }
    printed = " ".join(gpu_metrics("install", "slurm", *site("", **headers)).stdout.split())
    assert "are of Slurm 23.11, but its programs are of 22.05" in printed


def test_an_existing_config_is_kept_even_when_it_is_broken(gpu_metrics, site, tmp_path):
    gpu_metrics("install", "slurm", "--store", "/first", *site(""))
    config = tmp_path / "image/etc/gpu-metrics/config.yaml"
    again = gpu_metrics("install", "slurm", "--store", "/second", *site(""))
    assert "To change store to /second, edit it" in " ".join(again.stdout.split())
    assert "store: /first\n" in config.read_text()

    config.write_text("intervall: 2s")
    refused = gpu_metrics("install", "slurm", *site(""))
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert f"{config}, line 1: unknown key 'intervall'" in refused.stderr
    assert config.read_text() == "intervall: 2s"


def test_it_warns_of_places_that_others_can_change(gpu_metrics, site, tmp_path):
    options = site("")
    (tmp_path / "slurm").chmod(0o777)
    done = gpu_metrics("install", "slurm", "--store", tmp_path / "slurm/store", *options)
    printed = " ".join(done.stdout.split())
    assert "root will run code from there" in printed
    assert "and so swap the store" in printed
