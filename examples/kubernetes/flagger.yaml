# A canary that Flagger promotes on `safe`, rolls back on `regressed`, and holds otherwise.
#
# Flagger cannot send headers or read a secret here, so give it a viewer's token of its own.
# Set `candidate` along with the image: envsubst < flagger.yaml | kubectl apply -f -
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: refund
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: refund}
  service: {port: 8080}
  analysis:
    interval: 30s
    threshold: 5
    maxWeight: 20
    stepWeight: 10
    webhooks:
      # Not a `rollout` hook: there each undecided answer would count towards `threshold`.
      - name: keelwatch-promotion
        type: confirm-promotion
        url: http://keelwatch.keelwatch:4318/v1/callbacks/flagger/promotion
        metadata: &release
          token: "${KEELWATCH_VIEWER_TOKEN}"
          service: refund
          candidate: "${RELEASE}"
      # Flagger rolls back when this one succeeds.
      - name: keelwatch-rollback
        type: rollback
        url: http://keelwatch.keelwatch:4318/v1/callbacks/flagger/rollback
        metadata: *release
