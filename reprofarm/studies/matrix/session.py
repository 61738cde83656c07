# FORWARD
from reprofarm.studies.matrix.pool import MatrixPool as MatrixPool
