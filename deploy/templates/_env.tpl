{{/* Each variable that the chart sets, as [the value that it comes from, its text]. */}}
{{- define "queuedeck.settings" -}}
{{- $service := include "queuedeck.name" . -}}
{{- $qualified := print $service "." .Release.Namespace -}}
{{- $hosts := list $service $qualified (print $qualified ".svc") (print $qualified ".svc." .Values.clusterDomain) -}}
{{- with .Values -}}
{{- $kubeconfigs := list -}}
{{- $configMaps := list .volcano.configMap -}}
{{- $kueueConfigMaps := list .kueue.configMap -}}
{{- $kueueDeployments := list .kueue.deployment -}}
{{- $volcanoDeployments := list .volcano.deployment -}}
{{- $commandNamespaces := list .volcano.commandNamespace -}}
{{- $autoscalers := list .autoscalerStatus -}}
{{- $readPods := list (toString (.readPods | default false)) -}}
{{- range $cluster := .clusters -}}
  {{- if hasKey . "readPods" }}{{ $readPods = append $readPods (print .name "=" (toString .readPods)) }}{{ end -}}
  {{- with .autoscalerStatus }}{{ $autoscalers = append $autoscalers (print $cluster.name "=" .) }}{{ end -}}
  {{- $kubeconfigs = append $kubeconfigs (print .name "=/kubeconfigs/" .name) -}}
  {{- with (.volcano).configMap }}{{ $configMaps = append $configMaps (print $cluster.name "=" .) }}{{ end -}}
  {{- with (.kueue).configMap }}{{ $kueueConfigMaps = append $kueueConfigMaps (print $cluster.name "=" .) }}{{ end -}}
  {{- with (.kueue).deployment }}{{ $kueueDeployments = append $kueueDeployments (print $cluster.name "=" .) }}{{ end -}}
  {{- with (.volcano).deployment }}{{ $volcanoDeployments = append $volcanoDeployments (print $cluster.name "=" .) }}{{ end -}}
  {{- with (.volcano).commandNamespace }}{{ $commandNamespaces = append $commandNamespaces (print $cluster.name "=" .) }}{{ end -}}
{{- end -}}
{{- dict
  "QUEUEDECK_HOME" (list "persistence" "/data")
  "QUEUEDECK_URL" (list "url" .url)
  "QUEUEDECK_ALLOWED_HOSTS" (list "allowedHosts" (concat $hosts .allowedHosts | join ","))
  "QUEUEDECK_TRUSTED_PROXIES" (list "trustedProxies" (join "," .trustedProxies))
  "QUEUEDECK_CONTEXTS" (list "ownCluster" (ternary (print .ownCluster.name "=in-cluster") "" .ownCluster.enabled))
  "QUEUEDECK_KUBECONFIGS" (list "clusters" (join "," $kubeconfigs))
  "KUBECONFIG" (list "clusters" "")
  "QUEUEDECK_KUEUE_CONFIGMAP" (list "kueue.configMap" (join "," $kueueConfigMaps))
  "QUEUEDECK_KUEUE_DEPLOYMENT" (list "kueue.deployment" (join "," $kueueDeployments))
  "QUEUEDECK_VOLCANO_DEPLOYMENT" (list "volcano.deployment" (join "," $volcanoDeployments))
  "QUEUEDECK_VOLCANO_CONFIGMAP" (list "volcano.configMap" (join "," $configMaps))
  "QUEUEDECK_VOLCANO_COMMAND_NAMESPACE" (list "volcano.commandNamespace" (join "," $commandNamespaces))
  "QUEUEDECK_KUEUE_AUTOSCALER" (list "autoscalerStatus" (join "," $autoscalers))
  "QUEUEDECK_VOLCANO_AUTOSCALER" (list "autoscalerStatus" (join "," $autoscalers))
  "QUEUEDECK_READ_PODS" (list "readPods" (join "," $readPods))
  "QUEUEDECK_SUBMITTER_KEYS" (list "submitterKeys" (join "," .submitterKeys))
  "QUEUEDECK_ALLOW_ACTIONS" (list "actions.enabled" (toString .actions.enabled))
  "QUEUEDECK_OIDC_ISSUER" (list "oidc.issuer" .oidc.issuer)
  "QUEUEDECK_OIDC_CLIENT_ID" (list "oidc.clientId" .oidc.clientId)
  "QUEUEDECK_OIDC_NAME" (list "oidc.name" .oidc.name)
  "QUEUEDECK_OIDC_SCOPES" (list "oidc.scopes" (join "," .oidc.scopes))
  "QUEUEDECK_OIDC_GROUPS_CLAIM" (list "oidc.groupsClaim" .oidc.groupsClaim)
  "QUEUEDECK_PROXY_USER_HEADER" (list "proxySignIn.userHeader" .proxySignIn.userHeader)
  "QUEUEDECK_PROXY_GROUPS_HEADER" (list "proxySignIn.groupsHeader" .proxySignIn.groupsHeader)
  "QUEUEDECK_PROXY_SIGN_OUT_URL" (list "proxySignIn.signOutUrl" .proxySignIn.signOutUrl)
  "QUEUEDECK_RBAC" (list "userRbac.enabled" (include "queuedeck.userRbac" (list . "enabled")))
  "QUEUEDECK_RBAC_USERNAME_CLAIM" (list "userRbac.usernameClaim" (include "queuedeck.userRbac" (list . "usernameClaim")))
  "QUEUEDECK_RBAC_USERNAME_PREFIX" (list "userRbac.usernamePrefix" (include "queuedeck.userRbac" (list . "usernamePrefix")))
  "QUEUEDECK_RBAC_GROUPS_PREFIX" (list "userRbac.groupsPrefix" (include "queuedeck.userRbac" (list . "groupsPrefix")))
  "QUEUEDECK_ADMIN_GROUPS" (list "adminGroups" (join "," .adminGroups))
  "QUEUEDECK_ACCESS_CONTACT" (list "accessContact" .accessContact)
  "QUEUEDECK_LOG_FORMAT" (list "logFormat" .logFormat)
  "QUEUEDECK_PRINT_SIGN_IN_LINK" (list "`queuedeck link`" "false")
  | merge (include "queuedeck.prometheusSettings" $ | fromJson) | toJson -}}
{{- end -}}
{{- end -}}

{{/* Takes the values and a key of userRbac, and gives VALUE,CLUSTER=VALUE. */}}
{{- define "queuedeck.userRbac" -}}
{{- $key := last . -}}
{{- $parts := list -}}
{{- with get (first .).userRbac $key }}{{ $parts = append $parts (toString .) }}{{ end -}}
{{- range $cluster := (first .).clusters -}}
  {{- with get (.userRbac | default dict) $key | toString }}{{ $parts = append $parts (print $cluster.name "=" .) }}{{ end -}}
{{- end -}}
{{- join "," $parts -}}
{{- end -}}

{{/* The variable that each of `secrets` fills. */}}
{{- define "queuedeck.secretSettings" -}}
databaseUrl: DATABASE_URL
redisUrl: REDIS_URL
secretKey: QUEUEDECK_SECRET_KEY
oidcClientSecret: QUEUEDECK_OIDC_CLIENT_SECRET
metricsToken: QUEUEDECK_METRICS_TOKEN
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "queuedeck.env" -}}
{{- $ := first . -}}
{{- $secrets := include "queuedeck.secretSettings" $ | fromYaml -}}
{{- if ne (last .) "web" }}{{ $secrets = omit $secrets "oidcClientSecret" "metricsToken" }}{{ end -}}
env:
  {{- range $name, $setting := include "queuedeck.settings" $ | fromJson }}
  {{- with last $setting }}
  - name: {{ $name }}
    {{- /* The kubelet would expand $(NAME). */}}
    value: {{ replace "$" "$$" . | toJson }}
  {{- end }}
  {{- end }}
  {{- range $value, $name := $secrets }}
  {{- $reference := get $.Values.secrets $value }}
  {{- if $reference.name }}
  - name: {{ $name }}
    valueFrom:
      secretKeyRef: {{ toJson $reference }}
  {{- end }}
  {{- end }}
  {{- with $.Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
