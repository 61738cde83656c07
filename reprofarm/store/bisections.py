# FORWARD
from reprofarm.store.answers import Bisections as Bisections
from reprofarm.store.answers import Searched as Searched
from reprofarm.store.answers import StoredBisection as StoredBisection
from reprofarm.store.answers import StoredStep as StoredStep
from reprofarm.store.answers import read_bisection as read_bisection
