import pytest

import shadowfs
from shadowfs.testing import Faults


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda faults: faults.crash("link"), "at must be a whole number"),
        (lambda faults: faults.fail(-1), "at must be a whole number"),
        (lambda faults: faults.crash(0, call="sync"), "call must be one of"),
        (lambda faults: faults.fail(0, "fsync"), "code must be an error number"),
        (lambda faults: faults.before(0, None), "action must be a function"),
    ],
)
def test_a_fault_that_could_not_fire_is_refused_before_its_block(fault, words):
    with pytest.raises(shadowfs.ShadowError, match=words), fault(Faults()):
        pass
