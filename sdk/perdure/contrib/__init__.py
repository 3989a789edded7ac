"""Integrations with other libraries, each of which needs an extra."""
