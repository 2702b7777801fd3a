# .github/workflows/rollback.yaml, started by Keelwatch with this in its configuration:
#
#   releases:
#     rollback:
#       type: github
#       repository: acme/agents
#       workflow: rollback.yaml
#       token: ${GITHUB_DISPATCH_TOKEN}   # Needs Actions: write.
name: Roll back
run-name: Roll ${{ inputs.service }} back to ${{ inputs.target }} (${{ inputs.rollback_id }})

on:
  workflow_dispatch:
    # GitHub refuses a dispatch unless all of these are declared.
    inputs:
      rollback_id: {required: true}
      service: {required: true}
      environment: {required: true}
      release: {required: true, description: The release to take out}
      target: {required: true, description: The release to go back to}
      target_version: {required: true, description: The version that the target's runs carry}
      target_components: {required: true, description: "Its model, prompt, image and commit, as JSON"}

# A deployment that is still waiting for its verdict must not hold up the rollback.
concurrency:
  group: deploy-${{ inputs.service }}-${{ inputs.environment }}
  cancel-in-progress: true

jobs:
  roll-back:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # Inputs go through the environment, so that a shell never reads them as code.
      - run: ./deploy.sh "$SERVICE" "$ENVIRONMENT" "$VERSION" 100
        env:
          SERVICE: ${{ inputs.service }}
          ENVIRONMENT: ${{ inputs.environment }}
          VERSION: ${{ inputs.target_version }}
          COMPONENTS: ${{ inputs.target_components }}
