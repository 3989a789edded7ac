"""The rules of a run, one module for each concept. They change a `Run` in place, and only after every check."""
