import pytest

from voice_supervisor_policies.health import Health, Standing
from voice_supervisor_policies.standing import Known, shared_standing

NOW = 100
WELL, STRUCK, DUE = Health(), Health(strikes=1), Health(strikes=2, benched_until=NOW - 1)
SOUND, DOWN = Known(health=WELL), Known(health=Health(strikes=2, benched_until=NOW + 1))
DISABLED = Known(health=WELL, disabled_until=NOW + 1)


@pytest.mark.parametrize(
    ("provider", "other", "standing"),
    [
        (SOUND, SOUND, Standing.HEALTHY),
        (DISABLED, DOWN, Standing.BENCHED),
        (Known(health=DUE), SOUND, Standing.BENCHED),
        (Known(health=DUE, may_test_until=NOW + 1), SOUND, Standing.DUE),
        (Known(health=DUE, has_leases=False), SOUND, Standing.DUE),
        (Known(health=STRUCK), SOUND, Standing.BENCHED),
        (Known(health=STRUCK, may_test_until=NOW + 1), SOUND, Standing.SUSPECT),
        (Known(health=STRUCK, is_hearsay=False), SOUND, Standing.HEALTHY),
        (Known(health=STRUCK), DOWN, Standing.HEALTHY),
        (Known(health=STRUCK), Known(health=WELL, is_last_resort=True), Standing.HEALTHY),
        (DOWN, DISABLED, Standing.DUE),
    ],
)
def test_standing(provider, other, standing):
    assert shared_standing(provider, [other], NOW) is standing
