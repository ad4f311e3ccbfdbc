apiVersion: apps/v1
kind: Deployment
metadata: {name: tocsin-triton}
spec:
  replicas: 1
  selector: {matchLabels: {app: tocsin, part: triton}}
  template:
    metadata: {labels: {app: tocsin, part: triton}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: triton
          image: tocsin-triton
          args:
            - --allow-http=false
            - --grpc-use-ssl=1
            - --grpc-use-ssl-mutual=1
            - --grpc-root-cert=/etc/tls/ca.crt
            - --grpc-server-cert=/etc/tls/tls.crt
            - --grpc-server-key=/etc/tls/tls.key
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          ports: [{name: grpc, containerPort: 8001}, {name: metrics, containerPort: 8002}]
          resources: {requests: {cpu: "2", memory: 6Gi}, limits: {memory: 12Gi, nvidia.com/gpu: 1}}
          # It listens only once its models have loaded.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 5, failureThreshold: 120}
          livenessProbe: {tcpSocket: {port: grpc}}
          readinessProbe: {tcpSocket: {port: grpc}}
          volumeMounts: [{name: tls, mountPath: /etc/tls}, {name: shm, mountPath: /dev/shm}]
      volumes:
        - {name: tls, secret: {secretName: tocsin-tls, defaultMode: 0440}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: tocsin-triton}
spec:
  selector: {app: tocsin, part: triton}
  ports: [{name: grpc, port: 8001}]
