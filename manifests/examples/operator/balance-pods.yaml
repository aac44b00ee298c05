# Moves pods from nodes with over 50% requested to nodes with at most 20%, as after adding a node.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 900
  profiles: [LongLifecycle]
  evictionLimits:
    total: 10
  profileCustomizations:
    devLowNodeUtilizationThresholds: Medium
    reactToNodeEvents: true
