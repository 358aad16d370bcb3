import pytest

from voice_supervisor_policies.health import CircuitState, Health
from voice_supervisor_policies.standing import Known, shared_standing

NOW = 100
WELL = Health()
STRUCK = Health(strikes=1)
DUE = Health(strikes=2, benched_until=NOW - 1)
SOUND = Known(health=WELL)
DOWN = Known(health=Health(strikes=2, benched_until=NOW + 1))
DISABLED = Known(health=WELL, disabled_until=NOW + 1)


@pytest.mark.parametrize(
    ("provider", "other", "standing"),
    [
        (SOUND, SOUND, CircuitState.HEALTHY),
        (DISABLED, DOWN, CircuitState.BENCHED),
        (Known(health=DUE), SOUND, CircuitState.BENCHED),
        (Known(health=DUE, may_test_until=NOW + 1), SOUND, CircuitState.DUE),
        (Known(health=DUE, has_leases=False), SOUND, CircuitState.DUE),
        (Known(health=STRUCK), SOUND, CircuitState.BENCHED),
        (Known(health=STRUCK, may_test_until=NOW + 1), SOUND, CircuitState.SUSPECT),
        (Known(health=STRUCK, is_hearsay=False), SOUND, CircuitState.HEALTHY),
        (Known(health=STRUCK), DOWN, CircuitState.HEALTHY),
        (Known(health=STRUCK), Known(health=WELL, is_last_resort=True), CircuitState.HEALTHY),
        (DOWN, DISABLED, CircuitState.DUE),
    ],
)
def test_standing(provider, other, standing):
    assert shared_standing(provider, [other], NOW) is standing
