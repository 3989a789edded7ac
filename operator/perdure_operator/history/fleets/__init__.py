"""WorkflowDeployments as the service knows them: where their controller sends work, and what work each version has."""
