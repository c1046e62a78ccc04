import pytest

from desc3d.testing import check


@pytest.mark.parametrize("name", ["spin", "circle", "spin-small"])
def test_it_does_what_it_declares(name):
    check(name)
