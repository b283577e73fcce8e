"""The refund incident that `replaykit demo` walks through. Not part of the public interface."""
