"""Task queues: the tasks that wait, the workers that poll, and the matching of the two."""
