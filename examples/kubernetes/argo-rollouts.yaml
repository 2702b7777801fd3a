# A canary that Argo Rollouts promotes on `safe`, aborts on `regressed`, and holds otherwise.
#
#   kubectl create secret generic keelwatch \
#     --from-literal=viewer-token=... --from-literal=agent-token=...
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: keelwatch
spec:
  args:
    - name: service
    - name: candidate
    - name: token
      valueFrom:
        secretKeyRef: {name: keelwatch, key: viewer-token}
  metrics:
    - name: verdict
      interval: 30s
      # There is no `count`: reaching one would end the analysis while it is still undecided.
      successCondition: result == "safe"
      failureCondition: result == "regressed"
      consecutiveSuccessLimit: 1  # Needs Argo Rollouts 1.8.
      failureLimit: 0
      inconclusiveLimit: 240  # After two hours the rollout pauses for a person.
      consecutiveErrorLimit: 10
      provider:
        web:
          # Unlike /compare, this answers 200 for a release that has sent nothing yet.
          url: "http://keelwatch.keelwatch:4318/v1/releases/gate?service={{args.service}}&candidate={{args.candidate}}"
          headers:
            - {key: Authorization, value: "Bearer {{args.token}}"}
          jsonPath: "{$.verdict}"
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: refund
spec:
  replicas: 10
  selector:
    matchLabels: {app: refund}
  template:
    metadata:
      labels: {app: refund, version: v2}
    spec:
      containers:
        - name: agent
          image: registry.example.com/refund:v2
          env:
            - name: RELEASE  # For keelwatch.Client(release=...).
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['version']"}
            - {name: KEELWATCH_URL, value: "http://keelwatch.keelwatch:4318"}
            - name: KEELWATCH_TOKEN
              valueFrom:
                secretKeyRef: {name: keelwatch, key: agent-token}
  strategy:
    canary:
      steps:
        - setWeight: 20
        - analysis:
            templates:
              - templateName: keelwatch
            args:
              - {name: service, value: refund}
              - name: candidate
                valueFrom:
                  fieldRef: {fieldPath: spec.template.metadata.labels.version}
