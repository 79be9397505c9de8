"""Files from an older release are completed as they are read."""

import json
from pathlib import Path

import pytest

from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.summary import Timestamp
from tests.parts import part_of, totals_of


def read(form, record):
    return form.parse(json.dumps(record).encode(), Path("file"))


def test_an_older_allocation_gets_the_fields_that_it_lacks():
    allocation = read(formats.ALLOCATION, {"schema": 1, "job": {"id": "7"}, "store": {"root": "/"}})
    assert allocation["spare_folder"] is None
    assert allocation["job"]["array_folder"] is None
    assert allocation["store"]["personal"] is None
    assert allocation["job"]["id"] == "7"


def test_an_older_part_gets_an_empty_list_and_a_null_with_its_reason():
    part = part_of("n1", [totals_of([(10, 50)])], 10)
    del part["gpus"][0]["processes"], part["gpus"][0]["figures"]["energy_j"]
    (gpu,) = read(formats.PART, part)["gpus"]
    assert gpu["processes"] == []
    assert gpu["figures"]["energy_j"] is None
    assert gpu["figures"]["unavailable"]["energy_j"] == "not read by the release that measured it"


def test_a_format_reads_up_to_its_own_version():
    assert read(formats.Format(2), {"schema": 2}) == {"schema": 2}
    with pytest.raises(formats.NewerFormat, match="has format 2: upgrade"):
        read(formats.Format(1), {"schema": 2})


def test_a_time_with_an_offset_is_read_as_utc():
    assert conformed("2026-07-01T08:00:00+05:30", Timestamp, None) == "2026-07-01T02:30:00Z"
