#!/bin/sh
# Checks a settings file without touching the one in use.
# Usage: check-settings.sh GPU_METRICS config.yaml|advice.yaml|policy.yaml <CONTENT
set -eu
root=$(mktemp -d)
# A fault names the file by the path that it is meant to have.
trap 'sed "s|$root||g" "$root/faults" >&2; rm -rf "$root"' EXIT
mkdir -p "$root/etc/gpu-metrics"
cat >"$root/etc/gpu-metrics/$2"

part=slurm
[ "$2" != policy.yaml ] || part=policy
# CC=false saves the time of building the plugin.
CC=false "$1" install "$part" --dry-run --root "$root" >"$root/printed" 2>"$root/faults"

# A fault in the advice rules is only a warning, which starts with the file's path.
if [ "$2" = advice.yaml ]; then
    awk -v RS= -v file="$root/etc/gpu-metrics/$2" '
        $1 == "Warning:" && index($2, file) == 1 { $1 = ""; print; exit 1 }
    ' "$root/printed" >"$root/faults"
fi
