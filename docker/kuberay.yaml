# The Headway server, and a Ray cluster whose GPU group autoscales from zero. Requires KubeRay 1.6 or later, and the
# image and two secrets described in docs/operations.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: headway
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: headway-ray}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {runAsNonRoot: true}
        containers:
          - name: ray
            image: headway:0.1.0
            resources:
              limits: {cpu: "2", memory: 4Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray
              image: headway:0.1.0
              env:
                - name: AWS_ACCESS_KEY_ID
                  valueFrom: {secretKeyRef: {name: headway, key: AWS_ACCESS_KEY_ID, optional: true}}
                - name: AWS_SECRET_ACCESS_KEY
                  valueFrom: {secretKeyRef: {name: headway, key: AWS_SECRET_ACCESS_KEY, optional: true}}
              resources:
                limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headway-api
spec:
  replicas: 1
  selector:
    matchLabels: {app: headway-api}
  template:
    metadata:
      labels: {app: headway-api}
    spec:
      securityContext: {runAsNonRoot: true}
      enableServiceLinks: false  # service links would inject HEADWAY_* variables
      containers:
        - name: api
          image: headway:0.1.0
          command: [headway, serve, --host, 0.0.0.0]
          envFrom: [{secretRef: {name: headway}}]
          env:
            - {name: RAY_ADDRESS, value: "headway-head-svc:6379"}
            - {name: HEADWAY_GPUS_ON_DEMAND, value: "true"}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: headway-ray, key: auth_token}}
          ports: [{name: http, containerPort: 8000}]
          # A TCP probe, because /healthz can return 503 while Ray is unreachable and the API must stay available.
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            limits: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: headway-api
spec:
  selector: {app: headway-api}
  ports: [{port: 8000, targetPort: http}]
