apiVersion: apps/v1
kind: Deployment
metadata: {name: tocsin-worker}
spec:
  selector: {matchLabels: {app: tocsin, part: worker}}
  template:
    metadata: {labels: {app: tocsin, part: worker}}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: tocsin-worker
          args: [run, --lane=intake, --lane=risk, --lane=imaging, --lane=notes, --lane=relay]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports: [{name: http, containerPort: 8410}]
          resources: {requests: {cpu: "1", memory: 768Mi}, limits: {memory: 3Gi}}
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
metadata: {name: tocsin-worker}
spec: {minAvailable: 1, selector: {matchLabels: {app: tocsin, part: worker}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: tocsin-images}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 500Gi}}}
