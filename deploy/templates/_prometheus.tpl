{{/*
Gives each cluster's credentials for Prometheus, by its name. A cluster with a URL of its own gets
none of the shared ones, which are meant for another server.
*/}}
{{- define "queuedeck.prometheusAccess" -}}
{{- $shared := pick .Values.prometheus "useServiceAccountToken" "tokenSecret" "caConfigMap" -}}
{{- $access := dict -}}
{{- if .Values.ownCluster.enabled }}{{ $_ := set $access .Values.ownCluster.name $shared }}{{ end -}}
{{- range .Values.clusters -}}
  {{- $_ := set $access .name (ternary .prometheus $shared (not (empty (.prometheus).url))) -}}
{{- end -}}
{{- toJson $access -}}
{{- end -}}

{{/* Gives the sources of the volume that holds those tokens and CAs, or nothing. */}}
{{- define "queuedeck.prometheusFiles" -}}
{{- range $cluster, $access := include "queuedeck.prometheusAccess" . | fromJson }}
{{- if (.tokenSecret).name }}
- secret:
    name: {{ quote .tokenSecret.name }}
    items: [{key: {{ .tokenSecret.key | default "token" | quote }}, path: {{ print $cluster ".token" | quote }}}]
{{- end }}
{{- if (.caConfigMap).name }}
- configMap:
    name: {{ quote .caConfigMap.name }}
    items: [{key: {{ .caConfigMap.key | default "ca.crt" | quote }}, path: {{ print $cluster ".crt" | quote }}}]
{{- end }}
{{- end }}
{{- end -}}

{{/* Gives the variables as queuedeck.settings does. One with no value is left to extraEnv. */}}
{{- define "queuedeck.prometheusSettings" -}}
{{- $urls := list .Values.prometheus.url -}}
{{- $selectors := list .Values.prometheus.selector -}}
{{- range $cluster := .Values.clusters -}}
  {{- with (.prometheus).url }}{{ $urls = append $urls (print $cluster.name "=" .) }}{{ end -}}
  {{- with (.prometheus).selector }}{{ $selectors = append $selectors (print $cluster.name "=" .) }}{{ end -}}
{{- end -}}
{{- $tokens := list -}}
{{- $authorities := list -}}
{{- range $cluster, $access := include "queuedeck.prometheusAccess" . | fromJson -}}
  {{- if .useServiceAccountToken }}{{ $tokens = append $tokens (print $cluster "=/var/run/secrets/kubernetes.io/serviceaccount/token") }}{{ end -}}
  {{- if (.tokenSecret).name }}{{ $tokens = append $tokens (print $cluster "=/prometheus/" $cluster ".token") }}{{ end -}}
  {{- if (.caConfigMap).name }}{{ $authorities = append $authorities (print $cluster "=/prometheus/" $cluster ".crt") }}{{ end -}}
{{- end -}}
{{- $settings := dict -}}
{{- range $name, $parts := dict "URL" $urls "SELECTOR" $selectors "QUERY" (list .Values.prometheus.query) "TOKEN_FILE" $tokens "CA_FILE" $authorities -}}
  {{- with compact $parts }}{{ $_ := set $settings (print "QUEUEDECK_PROMETHEUS_" $name) (list "prometheus" (join "," .)) }}{{ end -}}
{{- end -}}
{{- toJson $settings -}}
{{- end -}}
