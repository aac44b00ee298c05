# Logs what the default policy would evict, every minute, and evicts nothing.
kind: Deployment
deschedulingInterval: 1m
cmdOptions:
  dry-run: true
