"""WorkflowSchedules: each keeps one of the service's schedules as its spec says."""
