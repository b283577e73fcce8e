"""Start a program, or a part of one, under a recording or a plan."""
