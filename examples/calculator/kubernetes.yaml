apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: calculator}
spec:
  taskQueues: [calculator]
  template:
    spec:
      containers:
        - name: worker
          image: perdure-calculator:dev
          args: [worker, calculator.workflows, calculator.activities]
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowExecution
metadata: {name: average}
spec:
  workflowType: Average
  taskQueue: calculator
  args: [[1, 2, 6]]
