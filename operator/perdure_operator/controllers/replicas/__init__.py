"""Replicas: which of them serves each namespace, and which runs the controllers."""
