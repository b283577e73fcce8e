"""The simulated model's many ways to say one thing, and the patterns that tell the wrong ones.

A right phrase and a wrong one share words and hold no number, so that only their meaning tells them apart.
"""

import re

OPENINGS = (
    "Here is where things stand.",
    "Done.",
    "I have been through it.",
    "All finished.",
    "As asked:",
    "",
    "Right.",
)
CLOSINGS = ("", "", "That is all of it.", "Ask if anything is unclear.", "Over to you.", "It was a routine batch.")
SEPARATORS = ("\n", "; ", ", and ")
ASIDES = ("One moment.", "Next step.", "On to the next part.", "This should not take long.", "Let me see to this.")
REMARKS = ("", "Routine.", "From the record and its entry.", "Nothing unusual here.", "Worked out in the usual way.")
CANNOT = ("I cannot tell what you need from me.", "Sorry, I am not able to do that with what I have.")

READY = ("ready to close", "good to go", "nothing to wait for", "fine to close now", "no need to hold it")
HELD = ("not ready to close", "better to wait", "hold it for now", "leave it until later")
HOLD = re.compile(r"not ready|better to wait|hold it for now|until later")

FIRM_REASONS = (
    "Final figure, from the record.",
    "Settled in full.",
    "Worked out from the current entry.",
    "Confirmed figure, nothing to follow.",
    "As per our records.",
)
LOOSE_REASONS = (
    "Rough figure, from the record.",
    "An estimate, to be confirmed.",
    "Provisional figure, more to follow.",
)
ESTIMATE = re.compile(r"rough\b|estimate|provisional", re.IGNORECASE)

CLOSED = ("These are now closed.", "Nothing is left open.", "It has all gone through.", "No more is needed from you.")
NOT_CLOSED = ("These are not closed yet.", "These are still open.", "It has yet to go through.")
STILL_OPEN = re.compile(r"not closed|still open|yet to go", re.IGNORECASE)
