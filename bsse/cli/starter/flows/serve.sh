#!/bin/sh
# Run the jobs on their schedules from this machine, with no work pool.
set -eu
cd "$(dirname "$0")/.."
exec bsse serve
