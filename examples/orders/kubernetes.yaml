# The order service on a cluster, in any namespace. No pod runs until there is work for it.
apiVersion: perdure.dev/v1alpha1
kind: TaskQueue
metadata: {name: orders}
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: orders}
spec:
  taskQueues: [orders]
  scaling: {maxReplicas: 3, scaleDownDelay: 15s}
  template:
    spec:
      containers:
        - name: worker
          image: perdure-orders:dev
          args: [worker, orders.workflows]
          resources:
            requests: {cpu: 10m, memory: 96Mi}
---
apiVersion: perdure.dev/v1alpha1
kind: TaskQueue
metadata: {name: payments}
spec:
  maxActivitiesPerSecond: 50  # What the bank allows, across all pods.
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: payments}
spec:
  taskQueues: [payments]
  scaling: {maxReplicas: 3, scaleDownDelay: 15s}
  template:
    spec:
      containers:
        - name: worker
          image: perdure-orders:dev
          args: [worker, orders.payments]
          resources:
            requests: {cpu: 10m, memory: 96Mi}
---
apiVersion: perdure.dev/v1alpha1
kind: TaskQueue
metadata: {name: inventory}
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: inventory}
spec:
  taskQueues: [inventory]
  scaling: {maxReplicas: 3, scaleDownDelay: 15s}
  template:
    spec:
      containers:
        - name: worker
          image: perdure-orders:dev
          args: [worker, orders.inventory]
          resources:
            requests: {cpu: 10m, memory: 96Mi}
---
apiVersion: perdure.dev/v1alpha1
kind: TaskQueue
metadata: {name: shipping}
spec:
  maxConcurrentActivities: 20
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: shipping}
spec:
  taskQueues: [shipping]
  scaling: {maxReplicas: 3, scaleDownDelay: 15s}
  template:
    spec:
      containers:
        - name: worker
          image: perdure-orders:dev
          args: [worker, orders.shipping]
          resources:
            requests: {cpu: 10m, memory: 96Mi}
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowExecution
metadata: {name: order-1042}
spec:
  workflowType: OrderFulfillment
  taskQueue: orders
  args: [{productId: 30979484, price: 28.99, quantity: 2}]
