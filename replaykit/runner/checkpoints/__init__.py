"""Run a fork's prefix once, and start its probes from there.

The rehearsal notes the points at which a checkpoint could be kept, and the command's `keeper` chooses among them.
A checkpoint is a waiting process, of which each probe is a copy, where `sharing` finds that safe. Otherwise it is
the output of the prefix's subprocesses and their changes to the files, which `commands` gives to each probe.
"""
