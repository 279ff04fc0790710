{{- if .Values.ingress.enabled -}}
{{- $host := include "queuedeck.publicHost" . -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "queuedeck.metadata" (list . "") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: {{ print "/" (trimAll "/" (urlParse .Values.url).path) | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "queuedeck.name" . }}
                port: {name: http}
{{- end }}
