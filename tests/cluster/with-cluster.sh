#!/usr/bin/env bash
# Runs a command beside a throw-away cluster and an S3 server's program, in a network with no route out.
set -euo pipefail
cluster=$(dirname "$(readlink -f "$0")")/cluster.sh

skip() { echo "SKIPPED: the cluster tests did not run. This machine cannot host a cluster: $1."; exit 0; }
[ "$(id -u)" = 0 ] || skip "it takes root"
command -v micromamba >/dev/null || skip "it takes micromamba"
[ -w /sys/fs/cgroup/unified ] || skip "it takes the hybrid cgroup v1 layout"
unshare --net --mount --pid --fork true || skip "it takes namespaces"

export CLUSTER_HOME=${CLUSTER_HOME:-${TMPDIR:-/tmp}/histotailor-cluster}
[ -x "$CLUSTER_HOME/s3/bin/weed" ] ||
  MAMBA_ROOT_PREFIX=$CLUSTER_HOME/mamba micromamba create -q -y -p "$CLUSTER_HOME/s3" -c conda-forge seaweedfs

"$cluster" up
trap '"$cluster" down' EXIT
PATH=$CLUSTER_HOME/s3/bin:$PATH "$cluster" exec "$@"
