{{/* Short enough for the longest suffix, `-migrate`, in 63 characters. */}}
{{- define "queuedeck.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-queuedeck") (contains "queuedeck" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{/* For what lies outside the namespace, where a release of the same name may have its own. */}}
{{- define "queuedeck.wideName" -}}
{{ .Release.Namespace }}:{{ include "queuedeck.name" . }}
{{- end -}}

{{- define "queuedeck.selector" -}}
app.kubernetes.io/name: queuedeck
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "queuedeck.labels" -}}
{{ include "queuedeck.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and optionally further labels. */}}
{{- define "queuedeck.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "queuedeck.name" $) (index . 1) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- merge (include "queuedeck.labels" $ | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "queuedeck.publicHost" -}}
{{ (urlParse .Values.url).hostname | lower }}
{{- end -}}
