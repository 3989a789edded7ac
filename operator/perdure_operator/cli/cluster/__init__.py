"""Reaches the operator with nothing but a kubeconfig: neither kubectl nor the `operator` extra need be installed."""
