"""Where a job runs. Each engine has a subclass of `base.Runner`, which `scenario/pool_engines.py` names."""
