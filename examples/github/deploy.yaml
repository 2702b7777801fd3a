# .github/workflows/deploy.yaml: evaluate, deploy a canary, and promote it only once it is safe.
# ./deploy.sh SERVICE ENVIRONMENT VERSION PERCENT stands for however you deploy.
# Both gates append their Markdown to the job's summary by themselves.
name: Deploy

on:
  push:
    tags: ["v*"]

concurrency: deploy-refund-production

env:
  KEELWATCH_URL: ${{ vars.KEELWATCH_URL }}
  KEELWATCH_SERVICE: refund
  RELEASE: ${{ github.ref_name }}

jobs:
  deploy:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt  # With keelwatch in it.

      - name: Evaluate
        run: >-
          keelwatch test --agent ./my_agent.py --scenarios scenarios.yaml --threshold 0.90
          --release "$RELEASE" --junit junit.xml
        env:
          KEELWATCH_TOKEN: ${{ secrets.KEELWATCH_AGENT_TOKEN }}

      - name: Announce
        run: keelwatch releases mark "$RELEASE" --commit "$GITHUB_SHA"
        env:
          KEELWATCH_TOKEN: ${{ secrets.KEELWATCH_AGENT_TOKEN }}

      - name: Deploy a canary
        id: canary
        run: ./deploy.sh refund production "$RELEASE" 10

      - name: Wait for the verdict
        run: keelwatch releases check --candidate "$RELEASE" --wait --timeout 45m
        env:
          KEELWATCH_TOKEN: ${{ secrets.KEELWATCH_VIEWER_TOKEN }}

      - name: Promote
        run: ./deploy.sh refund production "$RELEASE" 100

      - name: Withdraw the canary
        if: failure() && steps.canary.outcome != 'skipped'
        run: ./deploy.sh refund production "$RELEASE" 0
