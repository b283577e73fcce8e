"""How often blame, and three simpler methods, name the planted step. `benchmarks/README.md` describes the method."""
