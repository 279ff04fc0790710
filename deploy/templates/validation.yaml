{{- /* Renders nothing. values.schema.json checks each value alone, and this checks them together. */ -}}
{{- with .Values -}}

{{- if eq .database "postgresql" -}}
  {{- range $value := list "databaseUrl" "redisUrl" "secretKey" -}}
    {{- $reference := get $.Values.secrets $value -}}
    {{- if not $reference.name -}}
      {{- fail (printf "database=postgresql needs secrets.%s.name. Name a Secret that has the key %s." $value $reference.key) -}}
    {{- end -}}
  {{- end -}}
  {{- if .persistence.existingClaim -}}
    {{- fail "persistence.existingClaim is only for SQLite. Remove it, or set database=sqlite." -}}
  {{- end -}}
{{- else -}}
  {{- range $value := list "databaseUrl" "redisUrl" -}}
    {{- if (get $.Values.secrets $value).name -}}
      {{- fail (printf "secrets.%s is not used on SQLite. Remove it, or set database=postgresql." $value) -}}
    {{- end -}}
  {{- end -}}
  {{- range $value := list "web" "worker" -}}
    {{- if gt (int (get $.Values $value).replicas) 1 -}}
      {{- fail (printf "%s.replicas is above 1, but SQLite has one pod. Lower it, or set database=postgresql." $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if regexMatch `[:@][^/]*$` .image.repository -}}
  {{- fail "image.repository takes no tag. Put that in image.tag." -}}
{{- end -}}
{{- if and .url (not (regexMatch `^https?://[^/?#@\s]+(/[\w~-][\w.~-]*)*/*$` .url)) -}}
  {{- fail "url takes http:// or https://, a host, and a path of letters, digits and - . _ ~. Write it as https://example.com/queues." -}}
{{- end -}}
{{- if .ingress.enabled -}}
  {{- if regexMatch `^[0-9.]*$|:` (include "queuedeck.publicHost" $) -}}
    {{- fail "ingress.enabled needs a url with a host name. Set url to what users type, such as https://queues.example.com." -}}
  {{- end -}}
  {{- if and .ingress.tlsSecret (hasPrefix "http://" .url) -}}
    {{- fail "ingress.tlsSecret is set, but url is not https. Start url with https://." -}}
  {{- end -}}
{{- end -}}

{{- if or .oidc.issuer .oidc.clientId .secrets.oidcClientSecret.name -}}
  {{- if not (and .oidc.issuer .oidc.clientId) -}}
    {{- fail "Single sign-on needs oidc.issuer and oidc.clientId. Set both, or neither and no secrets.oidcClientSecret." -}}
  {{- end -}}
{{- else if and .adminGroups (not .proxySignIn.groupsHeader) -}}
  {{- fail "adminGroups are groups of a sign-on provider or a proxy. Set oidc.issuer and oidc.clientId, or proxySignIn.groupsHeader, or remove them." -}}
{{- end -}}
{{- if .proxySignIn.userHeader -}}
  {{- if or (not .trustedProxies) (regexMatch `/0+(,|$)` (join "," .trustedProxies)) -}}
    {{- fail "proxySignIn needs trustedProxies. Name the network that the proxy's requests come from." -}}
  {{- end -}}
  {{- if not .proxySignIn.from -}}
    {{- fail "proxySignIn.from is empty. Select the proxy's pods there, or any pod could name any user." -}}
  {{- end -}}
  {{- if and .ingress.enabled (not .ingress.annotations) -}}
    {{- fail "With proxySignIn, ingress.enabled would lead past the proxy. Point your own Ingress at the proxy, or set the ingress.annotations that make the controller ask it." -}}
  {{- end -}}
{{- else if or .proxySignIn.groupsHeader .proxySignIn.signOutUrl .proxySignIn.from -}}
  {{- fail "proxySignIn does nothing without proxySignIn.userHeader. Set that, or remove the rest." -}}
{{- end -}}
{{- if and (regexMatch `(^|[,=])true(,|$)` (include "queuedeck.userRbac" (list . "enabled"))) (not (or .oidc.issuer .proxySignIn.userHeader)) -}}
  {{- fail "userRbac.enabled is for the users of a provider or a proxy. Set oidc.issuer and oidc.clientId, or proxySignIn.userHeader." -}}
{{- end -}}
{{- if and .serviceMonitor.enabled (not .secrets.metricsToken.name) -}}
  {{- fail "serviceMonitor.enabled needs secrets.metricsToken.name. Name a Secret with a token of 16 or more characters." -}}
{{- end -}}
{{- if and .prometheus.useServiceAccountToken (or .prometheus.tokenSecret.name (not .ownCluster.enabled)) -}}
  {{- fail "prometheus.useServiceAccountToken needs ownCluster.enabled, and no prometheus.tokenSecret. Choose one token." -}}
{{- end -}}
{{- if and .lookups.namespaces (not .lookups.enabled) -}}
  {{- fail "lookups.namespaces does nothing alone. Set lookups.enabled=true, or remove it." -}}
{{- end -}}

{{- if not (or .ownCluster.enabled .clusters) -}}
  {{- fail "ownCluster.enabled=false leaves nothing to poll. Add one to clusters, or switch it on." -}}
{{- end -}}
{{- $taken := ternary (list "in-cluster" .ownCluster.name) (list) .ownCluster.enabled -}}
{{- range .clusters -}}
  {{- if has .name $taken -}}
    {{- fail (printf "clusters has the name %s, which is taken by ownCluster or by another. Rename it." .name) -}}
  {{- end -}}
  {{- $taken = append $taken .name -}}
{{- end -}}

{{- $sources := dict -}}
{{- range $name, $setting := include "queuedeck.settings" $ | fromJson -}}
  {{- $_ := set $sources $name (first $setting) -}}
{{- end -}}
{{- range $value, $name := include "queuedeck.secretSettings" $ | fromYaml -}}
  {{- $_ := set $sources $name (print "secrets." $value) -}}
{{- end -}}
{{- range $variable := .extraEnv -}}
  {{- with get $sources (trimSuffix "_FILE" .name) -}}
    {{- fail (printf "extraEnv has %s, which is the chart's to set. Use %s instead." $variable.name .) -}}
  {{- end -}}
{{- end -}}

{{- end -}}
