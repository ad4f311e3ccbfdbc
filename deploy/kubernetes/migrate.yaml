# It removes itself when it is done, so that the next version can be applied under the same name.
apiVersion: batch/v1
kind: Job
metadata: {name: tocsin-migrate}
spec:
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: migrate
          image: tocsin-worker
          args: [db, upgrade]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 512Mi}}
          volumeMounts:
            - {name: settings, mountPath: /etc/tocsin}
            - {name: secrets, mountPath: /run/secrets/tocsin}
            - {name: tls, mountPath: /etc/tls}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: tocsin}}
        - {name: secrets, secret: {secretName: tocsin, defaultMode: 0440}}
        - {name: tls, secret: {secretName: tocsin-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
