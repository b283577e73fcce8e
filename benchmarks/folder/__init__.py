"""How often a what-if on a folder gives the right verdict. `benchmarks/README.md` has the method and the figures."""
