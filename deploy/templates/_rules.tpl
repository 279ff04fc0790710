{{/* docs/settings.md and docs/lookups.md say what each right is for. */}}

{{- define "queuedeck.rules.read" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, localqueues, workloads, cohorts, resourceflavors,
              admissionchecks, workloadpriorityclasses, topologies,
              multikueueclusters, multikueueconfigs]
  verbs: [get, list, watch]
- {apiGroups: [scheduling.volcano.sh], resources: [queues, podgroups], verbs: [get, list, watch]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [get, list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates, resourceclaims, resourceslices, deviceclasses]
  verbs: [get, list, watch]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta2.visibility.kueue.x-k8s.io, v1beta1.visibility.kueue.x-k8s.io]
  verbs: [get]
{{- range without (list .Values.kueue.deployment .Values.volcano.deployment) "none" }}
- {apiGroups: [apps], resources: [deployments], resourceNames: [{{ base . | quote }}], verbs: [get]}
{{- end }}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch]}
{{- range without (list .Values.kueue.configMap .Values.volcano.configMap .Values.autoscalerStatus) "none" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base . | quote }}], verbs: [get]}
{{- end }}
{{- end -}}

{{- define "queuedeck.rules.pods" -}}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end -}}

{{- define "queuedeck.rules.lookups" -}}
- {apiGroups: [""], resources: [pods, events], verbs: [list]}
- {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list]}
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [list]}
- {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
{{ include "queuedeck.rules.jobs" "list" }}
{{- end -}}

{{- define "queuedeck.rules.actions" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, localqueues, cohorts, workloads]
  verbs: [patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  verbs: [list]
- {apiGroups: [scheduling.volcano.sh], resources: [queues, queues/status], verbs: [patch]}
{{- if .Values.actions.setPriority }}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [patch]}
{{ include "queuedeck.rules.jobs" "get, patch" }}
{{- end }}
{{- end -}}

{{- define "queuedeck.rules.reviews" -}}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list]}
{{- end -}}

{{- define "queuedeck.rules.commands" -}}
- {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
{{- end -}}

{{/* The jobs that take Kueue's priority label. Takes the verbs. */}}
{{- define "queuedeck.rules.jobs" -}}
- {apiGroups: [batch], resources: [jobs], verbs: [{{ . }}]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [{{ . }}]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [{{ . }}]}
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
  verbs: [{{ . }}]
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [{{ . }}]}
{{- end -}}
