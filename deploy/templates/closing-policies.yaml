{{- if .Values.closingPolicies.enabled -}}
{{- $version := .Values.closingPolicies.kueueApi -}}
{{- if eq $version "auto" -}}
  {{- $served := .Capabilities.APIVersions -}}
  {{- $isOld := and ($served.Has "kueue.x-k8s.io/v1beta1") (not ($served.Has "kueue.x-k8s.io/v1beta2")) -}}
  {{- $version = ternary "v1beta1" "v1beta2" $isOld -}}
{{- end -}}
{{ .Files.Get "closing-policies.yaml" | replace "kueue.x-k8s.io/v1beta2" (print "kueue.x-k8s.io/" $version) }}
{{- end }}
