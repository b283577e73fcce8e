"""The command that writes a regression test."""
