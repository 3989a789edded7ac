"""Perdure beside its peers: the same work, on the same machine, alternating in one run. Start at `catalog.py`."""
