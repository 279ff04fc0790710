{{- if eq .Values.database "postgresql" -}}
{{- $worker := list . "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "queuedeck.metadata" (list . "-worker") | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{- include "queuedeck.componentSelector" $worker | nindent 6 }}
  template:
    {{- include "queuedeck.pod" $worker | nindent 4 }}
      {{- /* It stops after 15 s at most. */}}
      terminationGracePeriodSeconds: 30
      containers:
        - {{ include "queuedeck.container" $worker | indent 10 | trim }}
          command: [celery, --quiet, --app, dashboard, worker]
          {{- include "queuedeck.celeryProbes" $worker | nindent 10 }}
{{- end }}
