"""What is in the files that `make dist` writes."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from gpu_metrics import __version__
from gpu_metrics.cli.main import COMMANDS
from tests.cluster import REPOSITORY


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def deb(dist):
    return next(dist.glob(f"gpu-metrics_{__version__}-1_*.deb"))


@pytest.fixture(scope="module")
def rpm(dist):
    return next(dist.glob(f"gpu-metrics-{__version__}-1.*.rpm"))


@pytest.fixture(scope="module", params=["deb", "rpm"])
def unpacked(request, deb, rpm, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "deb":
        output("dpkg-deb", "--extract", deb, root)
    else:
        with rpm.open("rb") as file:
            output("sh", "-c", "rpm2archive - | tar -xz", stdin=file, cwd=root)
    return root


def test_dist_has_the_three_files_and_no_other(dist):
    assert sorted(file.suffix for file in dist.iterdir()) == [".deb", ".rpm", ".whl"]


def test_files_are_roots_and_all_can_read_them(deb, rpm):
    in_deb = {tuple(line.split()[:2]) for line in output("dpkg-deb", "-c", deb).splitlines()}
    form = "[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME}\n]"
    in_rpm = {tuple(line.split()) for line in output("rpm", "-qp", "--qf", form, rpm).splitlines()}
    modes = ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")
    assert in_deb == in_rpm == {(mode, "root/root") for mode in modes}


def test_nothing_is_outside_usr_or_names_the_build(unpacked, checkout):
    assert os.listdir(unpacked) == ["usr"]
    assert not list(unpacked.rglob("*.pyc"))
    pattern = f"{checkout.parent}|/tmp/tmp[.][A-Za-z0-9]{{10}}"
    assert subprocess.run(["grep", "-rlE", pattern, unpacked]).returncode == 1


def test_each_library_has_its_licence_and_none_is_the_gpl(unpacked):
    text = (unpacked / "usr/share/doc/gpu-metrics/third-party.txt").read_text()
    sections = re.findall(
        r"(?ms)^={79}\n(\S+)==\S+  # ([^\n]+)\n={79}\n(.*?)(?=^={79}\n\S+==|\Z)", text
    )
    carried = list(unpacked.glob("usr/lib/gpu-metrics/packaged/*.dist-info"))
    assert len(sections) == len(carried) - 1
    for name, licence, notice in sections:
        assert "GPL" not in licence, name
        assert re.search("(?i)copyright|licen[cs]e", notice), name


def test_each_command_has_a_sound_man_page(unpacked):
    pages = sorted(unpacked.glob("usr/share/man/man1/*"))
    names = {"gpu-metrics.1.gz", *(f"gpu-metrics-{command}.1.gz" for command in COMMANDS)}
    assert {page.name for page in pages} == names
    for page in pages:
        output("mandoc", "-T", "lint", "-W", "warning", input=output("zcat", page))


def test_the_rpm_asks_for_nothing_newer_than_rhel_8_has(rpm):
    required = output("rpm", "-qp", "--requires", rpm)
    assert "/usr/bin/python3.12" in required.split()
    for library, newest in (("GLIBC", (2, 28)), ("GLIBCXX", (3, 4, 25)), ("CXXABI", (1, 3, 11))):
        versions = re.findall(rf"\({library}_([\d.]+)\)", required)
        assert max(tuple(map(int, each.split("."))) for each in versions) <= newest
    assert ".so" not in output("rpm", "-qp", "--provides", rpm)


def test_the_deb_depends_on_the_python_of_its_libraries(deb):
    (minor,) = set(re.findall(r"cpython-3(\d+)-", output("dpkg-deb", "-c", deb)))
    assert output("dpkg-deb", "--field", deb, "Depends").startswith(f"python3.{minor},")


def test_lintian_finds_nothing_new(deb):
    output("lintian", "--allow-root", "--fail-on", "error,warning", deb)


def test_rpmlint_finds_nothing_new(rpm):
    settings = Path(REPOSITORY, "packaging/rpm/rpmlint.toml")
    assert " 0 errors, 0 warnings" in output("rpmlint", "--config", settings, rpm)
