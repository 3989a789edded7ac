"""Puts a run into words, for `kubectl describe`, the console and the command line alike. It does no I/O."""
