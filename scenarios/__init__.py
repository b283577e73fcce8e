"""Agents to debug. They use only the public API."""
