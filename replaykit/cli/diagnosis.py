"""The commands that read a run for what went wrong."""
