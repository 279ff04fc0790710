{{- /* All that a cluster needs in order to be read, so that it can be applied to further ones. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "queuedeck.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false

{{- /* The namespaces in which each set of rules holds. An empty one is the whole cluster. */}}
{{- $grants := dict }}
{{- if and .Values.rbac.create .Values.ownCluster.enabled }}
  {{- $_ := set $grants "read" (list "") }}
  {{- if .Values.readPods }}
    {{- $_ := set $grants "pods" (list "") }}
  {{- end }}
  {{- if .Values.lookups.enabled }}
    {{- $_ := set $grants "lookups" (.Values.lookups.namespaces | default (list "")) }}
  {{- end }}
  {{- if .Values.userRbac.enabled }}
    {{- $_ := set $grants "reviews" (list "") }}
  {{- end }}
  {{- if .Values.actions.enabled }}
    {{- $_ := set $grants "actions" (list "") }}
    {{- $_ := set $grants "commands" (list .Values.volcano.commandNamespace) }}
  {{- end }}
{{- end }}

{{- range $purpose, $namespaces := $grants }}
{{- range $namespace := $namespaces }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" (print (include "queuedeck.wideName" $) ":" $purpose) "labels" (include "queuedeck.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (print "queuedeck.rules." $purpose) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "queuedeck.name" $ }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
