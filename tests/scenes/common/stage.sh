#!/bin/bash
# Stages one scene, as the first process of new pid, mount, network and cgroup namespaces. Its programs end with it.
# usage: stage.sh FOLDER PACKAGES TRACER ARGUMENT…
# FOLDER has the scene's files, and PACKAGES the files of Debian's packages. tracer gets the arguments, and the selection.
set -eu
folder=$1 packages=$2 tracer=$3
shift 3
WATCH=("$@")

# Every path that a capture can hold is the same on any machine.
mount --no-mtab -t tmpfs -o mode=755 none /run
mkdir /run/scene
touch /run/tracer
mount --no-mtab --bind "$folder" /run/scene
mount --no-mtab --bind "$tracer" /run/tracer
cd "$packages"
mount --no-mtab -t overlay -o lowerdir=usr:/usr none /usr
[ ! -d lib ] || mount --no-mtab -t overlay -o lowerdir=lib:/usr/lib none /usr/lib
mount --no-mtab -t tmpfs none /tmp
cd /run/scene
ip link set lo up
export HOME=/run/scene PYTHONDONTWRITEBYTECODE=1

. ./lib.sh
. ./scene.sh
