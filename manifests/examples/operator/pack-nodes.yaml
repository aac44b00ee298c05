# Empties nodes with at most 20% requested, so that an autoscaler can remove them. The scheduler must
# pack too: on OpenShift, give the Scheduler the profile HighNodeUtilization.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 1800
  profiles: [CompactAndScale]
  profileCustomizations:
    devHighNodeUtilizationThresholds: Modest
