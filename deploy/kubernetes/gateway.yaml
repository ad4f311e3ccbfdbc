apiVersion: apps/v1
kind: Deployment
metadata: {name: tocsin-gateway}
spec:
  replicas: 2
  selector: {matchLabels: {app: tocsin, part: gateway}}
  template:
    metadata: {labels: {app: tocsin, part: gateway}}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gateway
          image: tocsin-worker
          args: [run, --lane=listeners, --lane=board]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports: [{name: http, containerPort: 8410}, {name: mllp, containerPort: 2575}, {name: dicom, containerPort: 11112}]
          resources: {requests: {cpu: 250m, memory: 384Mi}, limits: {memory: 2Gi}}
          startupProbe: {httpGet: {path: /healthz, port: http, scheme: HTTPS}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http, scheme: HTTPS}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http, scheme: HTTPS}, timeoutSeconds: 10}
          volumeMounts:
            - {name: settings, mountPath: /etc/tocsin}
            - {name: secrets, mountPath: /run/secrets/tocsin}
            - {name: tls, mountPath: /etc/tls}
            - {name: tmp, mountPath: /tmp}
            - {name: images, mountPath: /var/lib/tocsin/images}
      volumes:
        - {name: settings, configMap: {name: tocsin}}
        - {name: secrets, secret: {secretName: tocsin, defaultMode: 0440}}
        - {name: tls, secret: {secretName: tocsin-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
        - {name: images, persistentVolumeClaim: {claimName: tocsin-images}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tocsin-gateway}
spec: {minAvailable: 1, selector: {matchLabels: {app: tocsin, part: gateway}}}
---
apiVersion: v1
kind: Service
metadata: {name: tocsin-gateway}
spec:
  selector: {app: tocsin, part: gateway}
  ports: [{name: https, port: 443, targetPort: http}, {name: mllp, port: 2575}, {name: dicom, port: 11112}]
