"""A what-if on a folder: one change, applied to every run, each beside a control of its own."""
