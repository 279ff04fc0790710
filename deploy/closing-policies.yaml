# Kueue has no closed queue. These policies refuse new work for a queue that has the label
# queuedeck/closed=true, which Queuedeck sets. They need Kubernetes 1.30:
#
#   kubectl apply -f deploy/closing-policies.yaml
#
# Before Kueue 0.15, change v1beta2 to v1beta1 in both paramKinds. A version that is not served
# closes nothing. With `failurePolicy: Fail` it would refuse every job in the cluster instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: queuedeck-closed-local-queues
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue}
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        resources: [jobs]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [jobset.x-k8s.io]
        resources: [jobsets]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [ray.io]
        resources: [rayjobs, rayclusters]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [kubeflow.org]
        resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [trainer.kubeflow.org]
        resources: [trainjobs]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Any other update must pass, or Kueue could not unsuspend a job that already waits.
    - name: enters-a-queue
      expression: >-
        oldObject == null ||
        oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') !=
        object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
    # A job that is already in the queue makes its parts only once it starts, and they may carry
    # its label: the Jobs of a JobSet or MPIJob, the RayCluster of a RayJob.
    - name: is-no-part-of-another-job
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion.split('/')[0] in [
            'jobset.x-k8s.io', 'ray.io', 'kubeflow.org', 'trainer.kubeflow.org',
            'workload.codeflare.dev'])
  validations:
    - expression: object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != params.metadata.name
      reason: Forbidden
      messageExpression: >-
        'the queue ' + params.metadata.name + ' is closed: ' +
        params.metadata.?annotations[?'queuedeck/closed-reason'].orValue('no reason was given')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: queuedeck-closed-local-queues
spec:
  policyName: queuedeck-closed-local-queues
  validationActions: [Deny]
  # With no namespace, the closed queues of the job's own namespace are the parameters.
  paramRef:
    selector:
      matchLabels: {queuedeck/closed: "true"}
    # Deny would refuse every job in every namespace that has no closed queue.
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: queuedeck-closed-cluster-queues
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue}
  matchConstraints:
    resourceRules:
      - apiGroups: [kueue.x-k8s.io]
        resources: [localqueues]
        apiVersions: ["*"]
        operations: [CREATE]
  validations:
    - expression: object.?spec.?clusterQueue.orValue('') != params.metadata.name
      reason: Forbidden
      messageExpression: >-
        'the cluster queue ' + params.metadata.name + ' is closed: ' +
        params.metadata.?annotations[?'queuedeck/closed-reason'].orValue('no reason was given')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: queuedeck-closed-cluster-queues
spec:
  policyName: queuedeck-closed-cluster-queues
  validationActions: [Deny]
  paramRef:
    selector:
      matchLabels: {queuedeck/closed: "true"}
    parameterNotFoundAction: Allow
