"""How often blame, and four simpler methods, name the planted step. `docs/lab.md` describes the method."""
