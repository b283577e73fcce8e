"""What recording and replay cost, beside vcrpy and cassetter. `docs/speed.md` has the method and the figures."""
