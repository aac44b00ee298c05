# Balances the virtual machines of hosted clusters, and leaves their control planes where they are.
# It also moves other ordinary pods, and restarts them to do so.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 300
  profiles: [KubeVirtRelieveAndMigrate, SoftTopologyAndDuplicates]
  profileCustomizations:
    balancer: LoadAwareRebalance
    thresholdPriorityClassName: hypershift-control-plane
