# No pod runs between charges. To end the subscription:
#   kubectl patch workflowexecution customer-7 --type merge --patch '{"spec": {"cancel": true}}'
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: subscriptions}
spec:
  taskQueues: [subscriptions]
  template:
    spec:
      containers:
        - name: worker
          image: perdure-subscription:dev
          args: [worker, subscription.workflows, subscription.activities]
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowExecution
metadata: {name: customer-7}
spec:
  workflowType: Subscription
  taskQueue: subscriptions
  args: [{customer: customer-7, price: "9.99"}]
