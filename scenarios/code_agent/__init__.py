"""A code agent under smolagents, on a scripted model with planted mistakes, traced in the shape of TRAIL."""
