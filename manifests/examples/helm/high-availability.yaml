# Two replicas, on two nodes where that is possible. One holds the Lease and evicts; the other stands by.
# The default policy restarts the ordinary pods that it moves.
kind: Deployment
replicas: 2
leaderElection:
  enabled: true
  leaseDuration: 30s
  renewDeadline: 20s
  retryPeriod: 2s
podDisruptionBudget:
  enabled: true
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: descheduler
service:
  enabled: true
