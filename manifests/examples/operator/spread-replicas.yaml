# Spreads replicas over nodes and zones again, as after an outage.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 900
  profiles: [SoftTopologyAndDuplicates]
  profileCustomizations:
    reactToNodeEvents: true
