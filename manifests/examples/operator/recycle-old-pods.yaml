# In two namespaces, replaces pods older than a week and pods that keep restarting, and balances requests.
# It restarts the ordinary pods that it moves.
apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
  namespace: openshift-kube-descheduler-operator
spec:
  mode: Predictive # Automatic makes the moves that this recommends.
  deschedulingIntervalSeconds: 3600
  profiles: [LifecycleAndUtilization]
  evictionLimits:
    total: 5
  profileCustomizations:
    podLifetime: 168h
    namespaces:
      included: [staging, review-apps]
