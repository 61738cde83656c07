"""The relay: an HTTP server through which the farm fetches packages for a build.

A build runs untrusted code, so it gets no network, no login and no shared cache. It sees only the relay, on its own
loopback. `routes` decides what it may fetch, `sources` reads the indexes, `upstream` makes the requests with the
host's logins, and `downloads` caches the files.
"""
