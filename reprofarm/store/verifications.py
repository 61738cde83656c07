# FORWARD
from reprofarm.store.answers import StoredFix as StoredFix
from reprofarm.store.answers import StoredSide as StoredSide
from reprofarm.store.answers import StoredVerification as StoredVerification
from reprofarm.store.answers import Verifications as Verifications
from reprofarm.store.answers import read_verification as read_verification
