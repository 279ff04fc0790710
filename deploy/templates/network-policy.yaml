{{- if .Values.proxySignIn.userHeader -}}
{{- /* trustedProxies is often the whole pod network, and any pod there could name any user. */ -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "queuedeck.metadata" (list . "-web") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "queuedeck.componentSelector" (list . "web") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml .Values.proxySignIn.from | nindent 8 }}
      ports:
        - {port: http}
{{- end }}
