"""Runs a workflow's code against its history: events go in and commands come out, with no I/O and no clock.

The same events give the same commands, whether a task is worked for the first time or replayed years later.
"""
