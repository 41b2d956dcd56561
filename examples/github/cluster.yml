# Copy this to .github/workflows/ in the repository that has your cluster.yaml. docs/guides/teams.md explains it.
name: cluster

on:
  pull_request:
  push:
    branches: [main]

# GitHub keeps only one waiting run in a group. If pull requests shared main's group, one could
# cancel a waiting apply.
concurrency:
  group: cluster-${{ github.ref }}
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
          # This login stays off the servers: create the cluster with a password, or give it its own
          # `cloud_credential` and `etcd_snapshots.s3` keys in cluster.yaml.
          OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.OS_APPLICATION_CREDENTIAL_ID }}
          OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.OS_APPLICATION_CREDENTIAL_SECRET }}
          RKE2W_STATE_KEY: ${{ secrets.RKE2W_STATE_KEY }}
          # These names must match those under `state.s3` in cluster.yaml.
          STATE_ACCESS_KEY: ${{ secrets.STATE_ACCESS_KEY }}
          STATE_SECRET_KEY: ${{ secrets.STATE_SECRET_KEY }}
        run: |
          address=$(curl --fail --silent --show-error --max-time 20 https://checkip.amazonaws.com)
          command=(plan --format markdown)
          # --yes never covers a plan that deletes data: such a plan fails the job, and changes nothing.
          [[ $GITHUB_EVENT_NAME != push ]] || command=(apply --yes)
          # Waits up to an hour for a run that has the lock.
          for _ in {1..60}; do
            if rke2w "${command[@]}" --no-kubeconfig --allow-from "$address" 2>&1 >>"$GITHUB_STEP_SUMMARY" | tee log; then
              exit 0
            fi
            grep --quiet unlock log || exit 1
            sleep 60
          done
          exit 1
