# FORWARD
from reprofarm.scenario.workspace import setups_named as setups_named
from reprofarm.scenario.workspace import setups_with_fix as setups_with_fix
