"""How a build gets its packages without a network, a password or a shared cache: the farm fetches for it."""
