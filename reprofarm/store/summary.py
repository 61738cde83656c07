# FORWARD
from reprofarm.store.result import PassedOver as PassedOver
from reprofarm.store.result import Probing as Probing
from reprofarm.store.result import Summary as Summary
