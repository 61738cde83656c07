"""Is this machine, and each runner, fit to run scenarios? Each fault comes with its mend."""
