"""A site's copies of the last release's config, rules and templates still work."""

import shutil

import pytest
import yaml

from tests.cluster import REPOSITORY

TOKEN = """
import json, sys
from gpu_metrics.model.token import format_token
print(format_token(json.loads(sys.argv[1])))
"""


@pytest.fixture(autouse=True)
def _stored_run(host):
    shutil.copytree(REPOSITORY / "tests/data/format-1/user", host.users_folder(), symlinks=True)


def test_its_config_with_every_key_is_taken_without_a_word(release, host, present):
    keys = yaml.load((release.checkout / "etc/config.yaml").read_text(), yaml.BaseLoader)
    host.configure(**keys | {"store": host.store, "retention": "300d"})
    shown = present.attempt("show", "1_3")
    assert (shown.returncode, shown.stderr) == (0, "")


def test_its_rules_are_taken_without_a_word(release, host, present):
    rules = (release.checkout / "etc/advice.yaml").read_text()
    (host.home / "advice.yaml").write_text(rules)
    printed = present.attempt("demo", "--duration", "0.1s", "--format", "json")
    assert printed.returncode == 0
    assert "advice.yaml" not in printed.stderr


@pytest.mark.parametrize(
    "words", [["1_3"], ["1_3", "--format=markdown"], ["1_3", "--format=html"], ["1", "--array"]]
)
def test_its_templates_still_render(release, host, present, words):
    templates = shutil.copytree(release.checkout / "templates", host.home / "templates")
    for file in templates.glob("page.*.j2"):
        file.write_text(f"the site's own\n{file.read_text()}")
    shown = present.attempt("show", *words)
    assert shown.stderr == ""
    assert "the site's own" in shown.stdout


def test_its_csv_template_gives_the_rows_that_it_gave(release, host, present, released):
    shutil.copytree(release.checkout / "templates", host.home / "templates")
    now, then = (each.attempt("show", "1_3", "--format=csv") for each in (present, released))
    assert now.stderr == ""
    assert now.stdout == then.stdout


def test_the_token_has_every_pair_that_it_had(present, released):
    summary = released.run("show", "1_3", "--format=json")
    now, then = (each.run_python("-c", TOKEN, summary).strip() for each in (present, released))
    assert now.startswith("gm1:")
    assert set(then[4:].split(",")) <= set(now[4:].split(","))
