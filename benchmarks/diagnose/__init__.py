"""Score diagnosis, grounding and triage, each beside a constant guess."""
