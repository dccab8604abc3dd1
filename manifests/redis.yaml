# A Redis for trying hot-words-redis.yaml. It keeps nothing on disk, and its password is no secret.
apiVersion: v1
kind: Secret
metadata:
  name: redis
stringData:
  password: "try/gale@home"
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: docker.io/library/redis:7
          command: [redis-server, --save, "", --requirepass, $(REDISCLI_AUTH)]
          env:
            # redis-cli reads this too.
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: redis, key: password}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
