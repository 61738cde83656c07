"""Turns a setup into the image or virtual environment that runs it. Start reading at `pipeline.py`."""
