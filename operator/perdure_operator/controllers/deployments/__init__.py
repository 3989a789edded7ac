"""WorkflowDeployments: worker pods that follow the work."""
