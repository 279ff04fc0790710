{{- $web := list . "web" -}}
{{- $onSqlite := eq .Values.database "sqlite" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "queuedeck.metadata" (list . "-web") | nindent 2 }}
spec:
  replicas: {{ .Values.web.replicas }}
  strategy:
    {{- if $onSqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "queuedeck.componentSelector" $web | nindent 6 }}
  template:
    {{- include "queuedeck.pod" $web | nindent 4 }}
      {{- /* 5 s before the signal, 20 s for the last requests, and 4 s for the polls. */}}
      terminationGracePeriodSeconds: 35
      {{- if $onSqlite }}
      initContainers:
        - {{ include "queuedeck.container" (list . "migration") | indent 10 | trim }}
          command: [queuedeck, migrate]
      {{- end }}
      containers:
        - {{ include "queuedeck.container" $web | indent 10 | trim }}
          command: [queuedeck, serve, --host, {{ quote .Values.web.listenAddress }}, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          {{- if not $onSqlite }}
          {{- /* Proxies go on sending requests for a moment after the pod has left the Service. */}}
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
