{{- /* At an install it runs before all else, so it can use nothing that the chart makes. */ -}}
{{- if eq .Values.database "postgresql" -}}
{{- $migration := list . "migration" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "queuedeck.metadata" (list . "-migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "queuedeck.pod" $migration | nindent 4 }}
      restartPolicy: Never
      containers:
        - {{ include "queuedeck.container" $migration | indent 10 | trim }}
          command: [queuedeck, migrate]
{{- end }}
