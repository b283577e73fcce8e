"""Teams of agents with faults whose place is known. `docs/lab.md` describes them."""
