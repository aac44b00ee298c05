# These are the values of the Go descheduler's chart, and `statusConfigMap`.
# Any other key draws a warning, or is refused if ignoring it could evict more.

# CronJob runs one cycle a job. Deployment keeps running, serves metrics and remembers recent usage.
kind: CronJob

image:
  # Required, as no image is published. `make push REGISTRY=...` pushes one.
  repository: ""
  # The default is the chart's appVersion with a leading v.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# ---- What it does

command: [/bin/descheduler]

# Each entry becomes --key=value, or --key if it has no value. `dry-run: true` evicts nothing.
cmdOptions:
  v: 3

deschedulerPolicyAPIVersion: descheduler/v1alpha2

# The policy file, less apiVersion and kind. It may hold template expressions. Your `profiles` replace
# these. With `deschedulerPolicy: null` you provide the ConfigMap, named as the Deployment or CronJob is.
deschedulerPolicy:
  profiles:
    - name: default
      plugins:
        deschedule:
          enabled:
            - RemovePodsHavingTooManyRestarts
            - RemovePodsViolatingNodeTaints
            - RemovePodsViolatingNodeAffinity
            - RemovePodsViolatingInterPodAntiAffinity
        balance:
          enabled:
            - RemoveDuplicates
            - RemovePodsViolatingTopologySpreadConstraint
            - LowNodeUtilization
      pluginConfig:
        # A pod stays if it has nowhere to go or has data, and no Job is restarted for balance.
        - name: DefaultEvictor
          args:
            nodeFit: true
            balanceOneShotPods: false
            podProtections:
              extraEnabled: [PodsWithPVC]
        - name: RemovePodsHavingTooManyRestarts
          args: {podRestartThreshold: 100, includingInitContainers: true}
        - name: RemovePodsViolatingNodeTaints
        - name: RemovePodsViolatingNodeAffinity
          args:
            nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]
        - name: RemovePodsViolatingInterPodAntiAffinity
        - name: RemoveDuplicates
        - name: RemovePodsViolatingTopologySpreadConstraint
        - name: LowNodeUtilization
          args:
            thresholds: {cpu: 20, memory: 20, pods: 20}
            targetThresholds: {cpu: 50, memory: 50, pods: 50}

# Keeps the last cycle and the history of moves in the ConfigMap <name>-status, so that backoffs
# outlive a pod.
statusConfigMap:
  enabled: true

# ---- As a CronJob

schedule: "*/2 * * * *"
suspend: false
# Left to Kubernetes while null.
timeZone: null
startingDeadlineSeconds: null
successfulJobsHistoryLimit: null
failedJobsHistoryLimit: null
activeDeadlineSeconds: null
ttlSecondsAfterFinished: null
cronJobApiVersion: batch/v1
cronJobAnnotations: {}
cronJobLabels: {}
jobAnnotations: {}
jobLabels: {}

# ---- As a Deployment

deschedulingInterval: 5m
# More than one needs leaderElection.enabled.
replicas: 1
deploymentAnnotations: {}

# Besides `enabled` it takes leaseDuration, renewDeadline, retryPeriod, resourceLock, resourceName
# (descheduler) and resourceNamespace (kube-system), which set the --leader-elect-* flags.
leaderElection:
  enabled: false

podDisruptionBudget:
  enabled: false
  minAvailable: 1
  # Replaces minAvailable.
  maxUnavailable: ""
  unhealthyPodEvictionPolicy: ""
  annotations: {}

# The web console, which needs kind: Deployment.
console:
  enabled: false
  # The host of its Route, on OpenShift.
  host: ""
  # A Secret with tls.crt and tls.key. The default is OpenShift's service CA, and elsewhere a self-signed certificate.
  tlsSecret: ""

# A headless Service for the metrics port.
service:
  enabled: false
  ipFamilyPolicy: ""
  ipFamilies: []

# Finds its targets through the Service.
serviceMonitor:
  enabled: false
  apiVersion: monitoring.coreos.com/v1
  # The default is the release's namespace.
  namespace: ""
  additionalLabels: {}
  interval: ""
  honorLabels: true
  # The descheduler signs its own certificate unless it is given one.
  insecureSkipVerify: true
  serverName: ""
  # Both may hold template expressions.
  metricRelabelings: []
  relabelings: []

# ---- Names and rights

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}

rbac:
  create: true

serviceAccount:
  create: true
  name: ""
  annotations: {}
  automountServiceAccountToken: null

# ---- The pod

# Memory grows with the cluster, so there is no limit.
resources:
  requests:
    cpu: 50m
    memory: 128Mi

# No user is named: the image has one, and OpenShift assigns its own.
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
podSecurityContext:
  seccompProfile:
    type: RuntimeDefault

ports:
  - {containerPort: 10258, protocol: TCP}

livenessProbe:
  httpGet: {scheme: HTTPS, port: 10258, path: /healthz}
  initialDelaySeconds: 5
  periodSeconds: 20
  timeoutSeconds: 5
  failureThreshold: 3

# <auto> is system-cluster-critical in kube-system and on OpenShift, and elsewhere none, as GKE refuses it there.
priorityClassName: <auto>
podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
dnsConfig: {}
initContainers: []

automountServiceAccountToken: null
# Added to the pod unless automountServiceAccountToken is true.
extraServiceAccountVolumes: []
extraServiceAccountVolumeMounts: []
