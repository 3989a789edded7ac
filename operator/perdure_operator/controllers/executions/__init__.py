"""WorkflowExecutions: starting a run, telling how it does, and mirroring those that were started otherwise."""
