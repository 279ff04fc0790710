# Example alerts on Queuedeck's metrics, as a rule file of Prometheus.
# Every web process reports the same figures, so each rule takes the `max` over them.
groups:
  - name: queuedeck
    rules:
      - alert: QueuedeckMetricsMissing
        expr: absent(queuedeck_polls_total)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Queuedeck is down, cannot read its database, or polls no cluster.
      - alert: QueuedeckDataStale
        expr: max by (cluster) (queuedeck_poll_stale) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pages of {{ $labels.cluster }} show old data, and its history has a gap.
      - alert: QueuedeckPollFailing
        expr: max by (cluster) (queuedeck_poll_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Polls of {{ $labels.cluster }} end with an error. Its pages give the cause.
      - alert: QueuedeckActionOverdue
        expr: max by (cluster) (queuedeck_overdue_actions) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A timed action on {{ $labels.cluster }} is late, so a queue may stay paused.
  - name: queuedeck-queues
    rules:
      - alert: QueuedeckClusterStalled
        expr: max by (cluster, scheduler, reason) (queuedeck_cluster_stalled{certain="true"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            On {{ $labels.cluster }}, {{ $labels.scheduler }} starts no work: {{ $labels.reason }}.
      - alert: QueuedeckWorkBlocked
        expr: >-
          max by (cluster, scheduler, queue, cause)
          (queuedeck_waiting_workloads{blocked="true", cause!="deactivated"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Work in {{ or $labels.queue "a missing queue" }} on {{ $labels.cluster }} will never start
            by waiting: {{ $labels.cause }}.
      - alert: QueuedeckLongWait
        expr: max by (cluster, scheduler, queue) (queuedeck_oldest_wait_seconds) > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            Work in {{ or $labels.queue "a missing queue" }} on {{ $labels.cluster }} has waited
            for over a day.
      - alert: QueuedeckCapacityLost
        expr: >-
          max by (cluster, scheduler, flavor, resource) (queuedeck_capacity_usable{resource=~".+/.+"})
          < 0.75 * max by (cluster, scheduler, flavor, resource) (queuedeck_capacity_installed)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over a quarter of the {{ $labels.resource }} of {{ or $labels.flavor "all nodes" }} on
            {{ $labels.cluster }} is on nodes that take no new pods.
      - alert: QueuedeckErrorFindings
        expr: max by (cluster, scheduler) (queuedeck_findings{severity="error"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The queues of {{ $labels.cluster }} have errors in their configuration.
