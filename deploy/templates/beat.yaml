{{- if eq .Values.database "postgresql" -}}
{{- $beat := list . "beat" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "queuedeck.metadata" (list . "-beat") | nindent 2 }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "queuedeck.componentSelector" $beat | nindent 6 }}
  template:
    {{- include "queuedeck.pod" $beat | nindent 4 }}
      {{- /* It has nothing to finish, and no poll is sent until it has gone. */}}
      terminationGracePeriodSeconds: 10
      containers:
        - {{ include "queuedeck.container" $beat | indent 10 | trim }}
          command: [celery, --quiet, --app, dashboard, beat]
          {{- include "queuedeck.celeryProbes" $beat | nindent 10 }}
{{- end }}
