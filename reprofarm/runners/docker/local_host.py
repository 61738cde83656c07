# FORWARD
from reprofarm.runners.docker.hosts import LocalHost as LocalHost
from reprofarm.runners.docker.hosts import host_of as host_of
