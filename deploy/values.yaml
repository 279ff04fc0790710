# docs/deploy.md is the guide to these values.

# No image is published. Build the Dockerfile, push it, and name it here.
image:
  repository: queuedeck
  tag: ""  # The chart's appVersion. It may end in @sha256:DIGEST.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# sqlite: one pod, which also polls, and a volume.
# postgresql: web, worker and beat. It needs secrets.databaseUrl, redisUrl and secretKey.
database: sqlite

# Each is one key of a Secret that is already in the release's namespace. The chart makes none.
secrets:
  databaseUrl: {name: "", key: database-url}
  redisUrl: {name: "", key: redis-url}
  secretKey: {name: "", key: secret-key}  # On SQLite, one is otherwise made and kept on the volume.
  oidcClientSecret: {name: "", key: oidc-client-secret}
  metricsToken: {name: "", key: metrics-token}

# What users type, such as https://queues.example.com or https://example.com/queues.
url: ""
ingress:
  enabled: false  # Its host and path are those of `url`.
  className: ""
  tlsSecret: ""
  annotations: {}
trustedProxies: []  # Addresses or networks whose X-Forwarded- headers count.
allowedHosts: []  # Beyond the host of `url` and the Service's names.
clusterDomain: cluster.local
service:
  type: ClusterIP
  port: 80
  annotations: {}

oidc:
  issuer: ""
  clientId: ""
  name: ""  # On the sign-in button.
  scopes: []  # In place of profile and email.
  groupsClaim: ""  # In place of groups.
# Sign-in by an authenticating proxy, such as oauth2-proxy. It needs trustedProxies too.
proxySignIn:
  userHeader: ""  # Such as X-Forwarded-User. The proxy must replace what a client sends in it.
  groupsHeader: ""  # Likewise, such as X-Forwarded-Groups.
  signOutUrl: ""  # Such as /oauth2/sign_out.
  from: []  # A NetworkPolicy lets only these peers connect: the proxy, and Prometheus if you use it.
#    - podSelector: {matchLabels: {app.kubernetes.io/name: oauth2-proxy}}
# Gives the provider's and the proxy's users the rights that Kubernetes RBAC gives them.
userRbac:
  enabled: false
  # These three are the API server's --oidc- flags of the same names, with the same defaults.
  usernameClaim: ""
  usernamePrefix: ""
  groupsPrefix: ""
adminGroups: []  # The provider's or the proxy's groups whose members are admins.
accessContact: ""  # Whom someone with no grant is told to ask.
# The label or annotation keys that name a job's submitter. Empty for common tools'; [none] for none.
submitterKeys: []

# The cluster that the pods run in, read with their service account.
ownCluster:
  enabled: true
  name: in-cluster  # Its history is stored under this name.
# Further ones. Each is read through the current context of a kubeconfig in a Secret.
clusters: []
#  - name: lab
#    kubeconfig: {name: lab-kubeconfig, key: kubeconfig}
#    volcano: {configMap: batch/lab-scheduler-configmap}  # Where it differs from those below.
#    readPods: true  # Likewise.
#    userRbac: {groupsPrefix: "lab:"}  # Or from that above.
#    prometheus: {url: "https://prometheus.lab.example.com", tokenSecret: {name: lab-prometheus}}
# These are found in any namespace. Set both if their names differ, as under a Helm release that
# is not called kueue, since the rights are granted by name.
kueue:
  configMap: kueue-system/kueue-manager-config  # The one with its Configuration, or none.
  deployment: kueue-system/kueue-controller-manager  # It tells the release. Or none.
volcano:
  deployment: volcano-system/volcano-scheduler  # It tells the release. Or none.
  configMap: volcano-system/volcano-scheduler-configmap  # The scheduler's, or none.
  commandNamespace: default  # Where the Commands that close and open queues are made.
# The cluster autoscaler keeps its status in this ConfigMap, in its own namespace. Or none.
autoscalerStatus: kube-system/cluster-autoscaler-status

rbac:
  create: true
serviceAccount:
  annotations: {}
# Polls read every pod, to tell what is free on each node and which jobs' pods have no node. It gives
# the right to list and watch pods. Whoever has that can read their env, which Queuedeck never stores.
readPods: false
# The live panel, and finding jobs that have no workload. Whoever may list pods can read their env.
lookups:
  enabled: false
  namespaces: []  # Only in these, which must exist. Empty is the whole cluster.
# Lets admins change queues, and gives the rights for it.
actions:
  enabled: false
  setPriority: true  # It takes the right to patch jobs, which allows any other edit of them too.
# Without these, a Kueue queue cannot be closed. They need Kubernetes 1.30.
closingPolicies:
  enabled: false
  kueueApi: auto  # v1beta2, or v1beta1 before Kueue 0.15. `helm template` cannot ask the cluster.

# The Prometheus that GPU use is read from. See docs/gpu-use.md.
prometheus:
  url: ""  # Such as http://prometheus-operated.monitoring.svc:9090.
  selector: ""  # Where it holds several clusters, such as '{cluster="$cluster"}'.
  query: ""  # In place of NVIDIA's metrics, such as gpu_gfx_activity / 100.
  useServiceAccountToken: false  # Sends the pods' own token, as OpenShift's monitoring wants.
  tokenSecret: {name: "", key: token}
  caConfigMap: {name: "", key: ca.crt}

# Both need the Prometheus Operator, whose selectors may ask for labels.
serviceMonitor:
  enabled: false  # It needs secrets.metricsToken.
  interval: 60s
  labels: {}
prometheusRule:
  enabled: false  # The rules of alerts.yaml.
  labels: {}

logFormat: text  # Or json.

# Only for SQLite, which needs block storage and not NFS. The claim outlives the release.
persistence:
  size: 10Gi
  storageClass: ""
  existingClaim: ""

web:
  replicas: 1
  listenAddress: 0.0.0.0  # "::" where pods have only IPv6.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
worker:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
beat:
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 384Mi}
migration:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# The rest is for every pod. What it names must exist before the release, for the migration's sake.
extraEnv: []  # Any other setting of docs/settings.md.
#  - {name: QUEUEDECK_POLL_SECONDS, value: "30"}
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
# Set the three ids to null where the cluster assigns them.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}
