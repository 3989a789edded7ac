"""The rules of a run: pure and synchronous, with the time as an argument."""
