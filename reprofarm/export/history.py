# FORWARD
from reprofarm.export.data import History as History
