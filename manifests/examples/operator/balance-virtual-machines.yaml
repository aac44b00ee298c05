# Live-migrates KubeVirt virtual machines from busy nodes to the nodes that suit them, by measured load.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 300
  profiles: [KubeVirtRelieveAndMigrate]
  profileCustomizations:
    balancer: LoadAwareRebalance
    aggressiveness: Moderate # Or Conservative, or Aggressive.
