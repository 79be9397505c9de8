"""Is this the same run?"""

import pytest

from gpu_metrics.model.identity import RunKey, pick_same_run, same_run

RUN = RunKey("7", uid=1000, restart=0, submit=900, start=1000, end=2000)
ON_A_NODE = RUN._replace(submit=None, start=1001, end=2001)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(ON_A_NODE, id="by its times"),
        pytest.param(RUN._replace(restart=None), id="in accounting, which counts no restarts"),
        pytest.param(RUN._replace(start=2100, end=3100), id="by a wrong clock, but one submit"),
        pytest.param(RUN._replace(submit=1500), id="after a resize"),
        pytest.param(ON_A_NODE._replace(end=None), id="while it runs"),
    ],
)
def test_a_run_is_known_again(other):
    assert [same_run(RUN, other), same_run(other, RUN)] == [True, True]


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(RUN._replace(id="8"), id="another id"),
        pytest.param(RUN._replace(uid=1001), id="another owner"),
        pytest.param(RUN._replace(restart=1), id="its next run"),
        pytest.param(RUN._replace(restart=None, submit=901), id="another submit time"),
        pytest.param(ON_A_NODE._replace(start=2005, end=2100), id="the id again, moments later"),
        pytest.param(ON_A_NODE._replace(start=None, end=None), id="one that has not started"),
    ],
)
def test_another_run_is_told_apart(other):
    assert [same_run(RUN, other), same_run(other, RUN)] == [False, False]


def test_a_node_whose_clock_is_off_gets_the_nearest_run():
    later = RUN._replace(submit=2050, start=2200, end=2300)
    on_node = ON_A_NODE._replace(start=2020, end=2030)
    assert pick_same_run(on_node, [RUN, later], lambda key: key) == RUN


def test_no_run_is_picked_from_further_off_than_clocks_can_be():
    on_node = ON_A_NODE._replace(start=2301, end=2400)
    assert pick_same_run(on_node, [RUN], lambda key: key) is None
