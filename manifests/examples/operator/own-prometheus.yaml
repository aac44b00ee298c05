# Balances pods by measured load on a cluster that is not OpenShift, from your own Prometheus.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 300
  profiles: [LongLifecycle]
  profileCustomizations:
    balancer: LoadAwareRebalance
  prometheus:
    url: http://prometheus-operated.monitoring.svc:9090
