# Live-migrates a KubeVirt virtual machine when it would otherwise wait for CPU, now or at times like those
# of the past week. It never restarts a pod. `descheduler replay --since 7d` shows what it would have done.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  profiles: [KubeVirtRelieveAndMigrate]
  virtualMachines:
    goal: Contention # Evenness levels the hosts instead, with far more migrations.
    cpuLimit: 90 # In percent of a host.
  profileCustomizations:
    aggressiveness: Moderate # Or Conservative, or Aggressive.
