# FORWARD
from reprofarm.views.matrix import MatrixBoard as MatrixBoard
