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
        resources: [rayjobs, rayclusters, rayservices]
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
      - apiGroups: [workload.codeflare.dev]
        resources: [appwrappers]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [sparkoperator.k8s.io]
        resources: [sparkapplications]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [leaderworkerset.x-k8s.io]
        resources: [leaderworkersets]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        resources: [deployments, statefulsets, replicasets, daemonsets]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        resources: [pods, replicationcontrollers]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
  # A wrong refusal would break running work, so whatever may be a part of it gets in.
  matchConditions:
    # A job makes its parts after it has entered the queue, and they may carry its label. A pod owns
    # the workers' StatefulSet of a LeaderWorkerSet. What a CronJob or the like makes is new work.
    - name: is-no-part-of-another-job
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.kind in {
            'v1': ['Pod', 'ReplicationController'],
            'apps': ['Deployment', 'StatefulSet', 'ReplicaSet', 'DaemonSet'],
            'batch': ['Job'],
            'jobset.x-k8s.io': ['JobSet'],
            'ray.io': ['RayJob', 'RayCluster', 'RayService'],
            'kubeflow.org': ['PyTorchJob', 'TFJob', 'XGBoostJob', 'PaddleJob', 'JAXJob', 'MPIJob'],
            'trainer.kubeflow.org': ['TrainJob'],
            'workload.codeflare.dev': ['AppWrapper'],
            'sparkoperator.k8s.io': ['SparkApplication'],
            'leaderworkerset.x-k8s.io': ['LeaderWorkerSet']
          }[?owner.apiVersion.split('/')[0]].orValue([]))
    # Any other controller may be a kind of job that was added to Kueue. Its pod is new work only if
    # Kueue's webhook, which has run by now, has marked the pod to be queued by itself.
    - name: is-no-pod-of-an-external-job
      expression: >-
        request.kind.kind != 'Pod' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) ||
        object.metadata.?labels[?'kueue.x-k8s.io/managed'].orValue('') == 'true'
    # Argo Rollouts and OpenShift's DeploymentConfigs make one of these for each new version.
    - name: is-no-rollout
      expression: >-
        !(request.kind.kind in ['ReplicaSet', 'ReplicationController']) ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    # Spark's pods do not always have an owner when they are created.
    - name: is-no-pod-of-a-spark-application
      expression: >-
        request.kind.kind != 'Pod' || !(
          object.metadata.?labels[?'sparkoperator.k8s.io/launched-by-spark-operator'].hasValue() ||
          object.metadata.?labels[?'spark-role'].orValue('') == 'executor')
    # Nothing tells the first pod of a group from a later one or a replacement. A prebuilt Workload
    # is in the queue before its job, as on a worker cluster of MultiKueue.
    - name: joins-no-workload
      expression: >-
        !(['kueue.x-k8s.io/prebuilt-workload-name'] +
          (request.kind.kind == 'Pod' ? ['kueue.x-k8s.io/pod-group-name'] : [])
        ).exists(key,
          object.metadata.?labels[?key].hasValue() || object.metadata.?annotations[?key].hasValue())
    # On any update of these kinds, Kueue's webhook fills in a missing label with `default`.
    - name: is-no-update-that-kueue-has-labelled
      expression: >-
        !(oldObject != null &&
          request.kind.kind in ['Deployment', 'StatefulSet', 'LeaderWorkerSet'] &&
          oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') == '' &&
          object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') == 'default')
  validations:
    # It is refused if it was not in the queue and now is. Any other update must pass, or Kueue could
    # not start a job that already waits. Where only the pod template has the label, Kueue queues
    # each pod, and those pods get in as parts.
    - expression: >-
        [dyn(oldObject), dyn(object)].map(job, job != null &&
          job.metadata.?labels[?'kueue.x-k8s.io/queue-name']
            .or(job.?spec.?template.?metadata.?labels[?'kueue.x-k8s.io/queue-name'])
            .orValue('') == params.metadata.name
        ) != [false, true]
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
