"""Results as people read them. Scripts get `--json` instead."""
