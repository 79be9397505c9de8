import pytest

# So that a failure in these helpers shows its values.
pytest.register_assert_rewrite("tests.truth", "tests.slurm.site")
