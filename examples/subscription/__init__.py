"""A subscription as one workflow: a trial, and then a charge every 30 days until it is cancelled."""
