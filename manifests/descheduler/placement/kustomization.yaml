# The Deployment, with the webhook that a policy's `placement: true` needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../deployment
  - webhook.yaml

patches:
  - target: {kind: Deployment, name: descheduler}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --placement-webhook=$(POD_NAMESPACE)/descheduler-placement
