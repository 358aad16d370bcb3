import pytest

from voice_supervisor_policies.health import CircuitState, Health
from voice_supervisor_policies.shared_circuit import ProviderSnapshot, shared_circuit_state

NOW = 100
WELL = Health()
STRUCK = Health(strikes=1)
DUE = Health(strikes=2, benched_until=NOW - 1)
SOUND = ProviderSnapshot(health=WELL)
DOWN = ProviderSnapshot(health=Health(strikes=2, benched_until=NOW + 1))
DISABLED = ProviderSnapshot(health=WELL, disabled_until=NOW + 1)


@pytest.mark.parametrize(
    ("provider", "other", "state"),
    [
        (SOUND, SOUND, CircuitState.HEALTHY),
        (DISABLED, DOWN, CircuitState.BENCHED),
        (ProviderSnapshot(health=DUE), SOUND, CircuitState.BENCHED),
        (ProviderSnapshot(health=DUE, lease_usable_until=NOW + 1), SOUND, CircuitState.DUE),
        (ProviderSnapshot(health=DUE, are_leases_available=False), SOUND, CircuitState.DUE),
        (ProviderSnapshot(health=STRUCK), SOUND, CircuitState.BENCHED),
        (ProviderSnapshot(health=STRUCK, lease_usable_until=NOW + 1), SOUND, CircuitState.SUSPECT),
        (ProviderSnapshot(health=STRUCK, is_unused=False), SOUND, CircuitState.HEALTHY),
        (ProviderSnapshot(health=STRUCK), DOWN, CircuitState.HEALTHY),
        (
            ProviderSnapshot(health=STRUCK),
            ProviderSnapshot(health=WELL, is_last_resort=True),
            CircuitState.HEALTHY,
        ),
        (DOWN, DISABLED, CircuitState.DUE),
    ],
)
def test_the_state_that_a_call_acts_on(provider, other, state):
    assert shared_circuit_state(provider, [other], NOW) is state
