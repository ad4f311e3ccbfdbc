# For a hospital's own Kafka and PostgreSQL. docs/deployment.md lists the secrets to create first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tocsin
resources: [migrate.yaml, gateway.yaml, worker.yaml, triton.yaml, scaling.yaml]
configMapGenerator: [{name: tocsin, files: [tocsin.toml]}]
images:
  - {name: tocsin-worker, newName: registry.example.org/tocsin-worker, newTag: 0.1.0}
  - {name: tocsin-triton, newName: registry.example.org/tocsin-triton, newTag: 0.1.0}
