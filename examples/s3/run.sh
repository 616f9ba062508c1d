#!/usr/bin/env bash
# Keep a node's blobs in a bucket, lose its disk, and come back from the bucket.
#
# Usage: examples/s3/run.sh [PORT...]   nine free ports on 127.0.0.1
# It needs curl, and SeaweedFS's weed on the PATH: micromamba create -p DIR -c conda-forge seaweedfs
# It builds the binaries unless $BIN names a folder that has them.
set -euo pipefail
cd "$(dirname "$0")/../.."

(($# > 0)) || set -- {7441..7449}
work=$(mktemp -d)
pids=()
finish() {
	for pid in ${pids[@]+"${pids[@]}"}; do kill -9 "$pid" 2>/dev/null || true; done
	wait 2>/dev/null
	for port; do rm -f /tmp/seaweedfs-*-"$port".sock; done
	rm -rf "$work"
}
ports=("$@")
trap 'finish "${ports[@]}"' EXIT

step() { printf '\n== %s\n' "$*"; }
# await NAME COMMAND... repeats a command until it succeeds, unless the last process started has died.
await() {
	until "${@:2}" >/dev/null 2>&1; do
		kill -0 "$!" 2>/dev/null || { cat "$work/$1.log" >&2; exit 1; }
		sleep 0.1
	done
}

if [ -z "${BIN:-}" ]; then
	step "Build"
	BIN=$work/bin
	go build -o "$BIN/" ./cmd/artifactd ./cmd/artifactctl
fi

step "Start SeaweedFS, and make a bucket"
unset "${!AWS_@}" # so that nothing but this server is contacted
export AWS_ACCESS_KEY_ID=example AWS_SECRET_ACCESS_KEY=example-secret AWS_EC2_METADATA_DISABLED=true
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
endpoint=http://127.0.0.1:$2
mkdir "$work/weed"
weed server -dir="$work/weed" -ip=127.0.0.1 -master.peers=none -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=32 \
	-s3 -s3.port="$2" -s3.port.grpc="$3" -s3.port.iceberg=0 -master.port="$4" -master.port.grpc="$5" \
	-volume.port="$6" -volume.port.grpc="$7" -filer.port="$8" -filer.port.grpc="$9" >"$work/weed.log" 2>&1 &
pids+=($!)
s3() { curl --silent --fail --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$@"; }
await weed s3 -X PUT "$endpoint/artifacts"

export ARTIFACT_SERVER=127.0.0.1:$1
start() {
	"$BIN/artifactd" --id node --data "$work/node" --listen "$ARTIFACT_SERVER" --max-size 1GiB \
		--s3 s3://artifacts/example --s3-endpoint "$endpoint" --s3-save-interval 1s >>"$work/node.log" 2>&1 &
	pids+=($!)
	await node curl --fail --noproxy '*' "$ARTIFACT_SERVER/readyz"
}

step "Start a node, and store a model and a large object"
start
ARTIFACT_CACHE=$work/builder "$BIN/artifactctl" load examples/digits/digits.onnx --shape batch=1..8
head -c 5000000 /dev/urandom >"$work/large"
curl --silent --fail --noproxy '*' --upload-file "$work/large" "$ARTIFACT_SERVER/cache/example/large"

step "Save the index now, as gc does, and list the bucket"
"$BIN/artifactctl" gc
s3 "$endpoint/artifacts" | grep -o '<Key>[^<]*' | cut -c6-

step "Kill the node, delete its folder, and start it again"
kill -9 "$!"
wait "$!" 2>/dev/null || true
rm -r "$work/node"
start
"$BIN/artifactctl" status

step "Everything is there"
ARTIFACT_CACHE=$work/worker CC=false "$BIN/artifactctl" run digits --run-only --input examples/digits/seven.npy
curl --silent --fail --noproxy '*' "$ARTIFACT_SERVER/cache/example/large" | cmp - "$work/large"
"$BIN/artifactctl" verify
