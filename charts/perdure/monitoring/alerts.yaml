groups:
  - name: perdure
    rules:
      - alert: PerdureHasNoLeader
        expr: absent(perdure_controllers_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Perdure runs the controllers, or none can be scraped.
          description: Workers are not being scaled. Look at the operator's pods and their logs.

      - alert: PerdureNamespaceNotServed
        expr: max by (namespace) (perdure_namespace_serving) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Perdure cannot open the history of {{ $labels.namespace }}.
          description: Its calls are refused and its timers wait. The operator's log has the store's error.

      - alert: PerdureMetAFault
        expr: sum by (namespace) (increase(perdure_namespace_reloads_total{cause="fault"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Perdure met a bug of its own in {{ $labels.namespace }}.
          description: It reloaded the namespace and lost nothing. The operator's log has the stack trace and the run.

      - alert: PerdureCommitsSlow
        expr: histogram_quantile(0.9, sum by (namespace, le) (rate(perdure_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits in {{ $labels.namespace }} take {{ $value | humanizeDuration }}.
          description: Every call waits for one. The database is slow, or the ConfigMap store is at its write rate.

      - alert: PerdureStoreNearlyFull
        expr: max(sum by (instance) (perdure_store_used_bytes) / sum by (instance) (perdure_store_budget_bytes)) > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: History takes {{ $value | humanizePercentage }} of the ConfigMap store's budget.
          description: New runs are refused from between 64% and 80%. Shorten retention, or move to PostgreSQL.

      - alert: PerdureStoreRefusesStarts
        expr: max by (namespace) (perdure_store_refuses_starts) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store has no room for new runs in {{ $labels.namespace }}.
          description: Runs in flight go on. Delete closed runs, shorten retention, or move to PostgreSQL.

      - alert: PerdureQueueStalled
        expr: >-
          max by (namespace, task_queue) (perdure_queue_oldest_task_age_seconds unless perdure_queue_held > 0) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A task has waited {{ $value | humanizeDuration }} in {{ $labels.namespace }}/{{ $labels.task_queue }}.
          description: No pause or limit holds it back. The queue has no worker, or too few.

      - alert: PerdureWorkflowTasksFailing
        expr: >-
          sum by (namespace, task_queue)
            (rate(perdure_task_attempt_seconds_count{kind="workflow", outcome!="completed"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Workflow tasks keep failing in {{ $labels.namespace }}/{{ $labels.task_queue }}.
          description: Those runs are stuck until their code is fixed. The workers' logs have the error and the run.

      - alert: PerdureActivitiesFailing
        expr: >-
          sum by (namespace, task_queue)
            (rate(perdure_task_attempt_seconds_count{kind="activity", outcome=~"failed|timed_out"}[5m]))
          / sum by (namespace, task_queue) (rate(perdure_task_attempt_seconds_count{kind="activity"}[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of activities' attempts fail in
            {{ $labels.namespace }}/{{ $labels.task_queue }}.
          description: The console's list of runs that need attention shows their last errors.
