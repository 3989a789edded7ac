"""What the controllers need of Kubernetes: requests, caches that watches keep fresh, and a Lease."""
