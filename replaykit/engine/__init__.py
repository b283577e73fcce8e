"""The seam between a program and the world.

An adapter describes a call to `Run.begin` and is told, on a `Ticket`, whether to make it or what to
answer instead. A recording is a `Run`; a replay or fork is a `Rerun`, the same with a plan.
"""
