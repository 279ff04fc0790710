{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "queuedeck.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "queuedeck.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      {{- /* Or a target's own `cluster` label would displace ours. */}}
      honorLabels: true
      authorization:
        credentials: {{ toJson .Values.secrets.metricsToken }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "queuedeck.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- (.Files.Get "alerts.yaml" | fromYaml).groups | required "prometheusRule.enabled needs the chart's alerts.yaml, with `groups`." | toYaml | nindent 4 }}
{{- end }}
