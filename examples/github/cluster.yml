# Copy this to .github/workflows/ in the repository that has your cluster.yaml. docs/ci.md explains it.
name: cluster

on:
  pull_request:
  push:
    branches: [main]

# A run that is cancelled half-way leaves its lock behind.
concurrency:
  group: cluster
  cancel-in-progress: false

permissions:
  contents: read

jobs:
  cluster:
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
    env:
      OS_AUTH_URL: ${{ vars.OS_AUTH_URL }}
      OS_REGION_NAME: ${{ vars.OS_REGION_NAME }}
    steps:
      - uses: actions/checkout@v4

      - name: Install rke2w
        env:
          REPOSITORY: ${{ vars.RKE2W_REPOSITORY }}
          COMMIT: ${{ vars.RKE2W_COMMIT }}
        run: cargo install --locked --git "$REPOSITORY" --rev "$COMMIT" rke2w

      - name: Plan or apply
        env:
          OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.OS_APPLICATION_CREDENTIAL_ID }}
          OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.OS_APPLICATION_CREDENTIAL_SECRET }}
          RKE2W_STATE_KEY: ${{ secrets.RKE2W_STATE_KEY }}
          # As `state.s3` in cluster.yaml names them.
          STATE_ACCESS_KEY: ${{ secrets.STATE_ACCESS_KEY }}
          STATE_SECRET_KEY: ${{ secrets.STATE_SECRET_KEY }}
        run: |
          address=$(curl --fail --silent --show-error --max-time 20 https://checkip.amazonaws.com)
          if [[ $GITHUB_EVENT_NAME == push ]]; then
            rke2w apply --yes --no-kubeconfig --allow-from "$address"
          else
            rke2w plan --format markdown --no-kubeconfig --allow-from "$address" >>"$GITHUB_STEP_SUMMARY"
          fi
