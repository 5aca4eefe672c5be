#!/bin/sh
# Deploy the jobs to the server at PREFECT_API_URL. Then run:
#   prefect worker start --pool bsse --limit 2
set -eu
cd "$(dirname "$0")/.."
prefect work-pool inspect bsse >/dev/null 2>&1 || prefect work-pool create bsse --type process
prefect --no-prompt deploy --all --prefect-file flows/prefect.yaml
