"""The commands: each reads its arguments, calls the library, and hands the result to a report."""
