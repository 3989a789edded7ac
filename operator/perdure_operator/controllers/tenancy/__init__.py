"""Which history belongs to each Kubernetes namespace, and what becomes of one whose namespace is gone."""
