"""Measurements of replaykit. Run each from the root of the checkout, with `python -m`."""
