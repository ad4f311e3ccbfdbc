# Needs KEDA. Intake is quicker than the lanes, so a backlog may be on the bus or already in the database.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: tocsin-worker}
spec:
  scaleTargetRef: {name: tocsin-worker}
  minReplicaCount: 2
  maxReplicaCount: 6
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.example.org:9093
        consumerGroup: tocsin
        lagThreshold: "5000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
      authenticationRef: {name: tocsin-kafka}
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(max by (lane) (tocsin_pending_work))
        threshold: "5000"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: tocsin-kafka}
spec:
  secretTargetRef:
    - {parameter: username, name: tocsin, key: kafka__sasl__username}
    - {parameter: password, name: tocsin, key: kafka__sasl__password}
    - {parameter: ca, name: tocsin-tls, key: ca.crt}
