# Moves pods whose node no longer meets their affinity rules, or has a taint that they do not tolerate.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 3600
  profiles: [AffinityAndTaints]
