{{/* Each of these takes the root and a component: web, worker, beat or migration. */}}

{{- define "queuedeck.componentSelector" -}}
{{ include "queuedeck.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* A pod template, up to its containers. Only web and the workers speak to clusters. */}}
{{- define "queuedeck.pod" -}}
{{- $ := first . -}}
{{- $component := last . -}}
{{- $reachesClusters := has $component (list "web" "worker") -}}
metadata:
  labels:
    {{- merge (include "queuedeck.componentSelector" . | fromYaml) $.Values.podLabels | toYaml | nindent 4 }}
  {{- with $.Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if $reachesClusters }}
  serviceAccountName: {{ include "queuedeck.name" $ }}
  {{- end }}
  automountServiceAccountToken: {{ and $reachesClusters $.Values.ownCluster.enabled }}
  {{- /* A Service named queuedeck would set QUEUEDECK_PORT and the like. */}}
  enableServiceLinks: false
  {{- /* As process 1, Python would miss a SIGTERM while it starts, and reap no orphans. */}}
  shareProcessNamespace: true
  securityContext: {{- toYaml $.Values.podSecurityContext | nindent 4 }}
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  volumes:
    - name: tmp
      emptyDir: {}
    - name: data
      {{- if eq $.Values.database "sqlite" }}
      persistentVolumeClaim:
        claimName: {{ $.Values.persistence.existingClaim | default (include "queuedeck.name" $) | quote }}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- if and $reachesClusters $.Values.clusters }}
    - name: kubeconfigs
      projected:
        sources:
          {{- range $.Values.clusters }}
          - secret:
              name: {{ quote .kubeconfig.name }}
              items:
                - key: {{ .kubeconfig.key | default "kubeconfig" | quote }}
                  path: {{ quote .name }}
          {{- end }}
    {{- end }}
    {{- with and $reachesClusters (include "queuedeck.prometheusFiles" $) }}
    - name: prometheus
      projected:
        sources: {{- trim . | nindent 10 }}
    {{- end }}
    {{- with $.Values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{/* A container, less its command and probes. */}}
{{- define "queuedeck.container" -}}
{{- $ := first . -}}
{{- $component := last . -}}
name: {{ $component }}
image: {{ print $.Values.image.repository ":" ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- toYaml (get $.Values $component).resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "queuedeck.env" . }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: data, mountPath: /data}
  {{- if and (has $component (list "web" "worker")) $.Values.clusters }}
  - {name: kubeconfigs, mountPath: /kubeconfigs, readOnly: true}
  {{- end }}
  {{- if and (has $component (list "web" "worker")) (include "queuedeck.prometheusFiles" $) }}
  - {name: prometheus, mountPath: /prometheus, readOnly: true}
  {{- end }}
  {{- with $.Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/*
Worker and beat touch a file as they work: beat at least once a minute, whatever the poll interval.
While one waits for Redis, it does not. A restart would not help then, and its back-off would delay
the first poll afterwards, so a stale file is fatal only while Redis answers.
*/}}
{{- define "queuedeck.celeryProbes" -}}
{{- $isFresh := printf "find \"$QUEUEDECK_HOME/%s-alive\" -mmin -2 | grep -q ." (last .) -}}
{{- $ping := "import os, redis; redis.from_url(os.environ['REDIS_URL'], socket_timeout=3, socket_connect_timeout=3).ping()" -}}
readinessProbe:
  exec:
    command: [sh, -c, {{ quote $isFresh }}]
  periodSeconds: 10
  timeoutSeconds: 5
livenessProbe:
  exec:
    command: [sh, -c, {{ printf "%s || ! python -c \"%s\" 2>/dev/null" $isFresh $ping | quote }}]
  periodSeconds: 30
  timeoutSeconds: 20
  {{- /* Time to start and send a first task, or to connect again. */}}
  failureThreshold: 6
{{- end -}}
