#!/bin/sh
# Installs the system packages that are missing, and does nothing if none is.
#   base PYTHON   git, and PYTHON's venv module
#   open3d        the libraries that Open3D loads, which headless hosts lack
#   tests         the programs without which the tests of the report and of clusters skip
set -eu

missing=""
case $1 in
base)
    if ! "$2" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "pointflow needs Python 3.11 or later. Name one: make run PYTHON=python3.12" >&2
        exit 1
    fi
    command -v git >/dev/null || missing="$missing git"
    if ! "$2" -c 'import ensurepip' 2>/dev/null; then
        missing="$missing python$("$2" -c 'import sys; print(*sys.version_info[:2], sep=".")')-venv"
    fi
    ;;
open3d)
    [ "$(uname)" = Linux ] || exit 0
    for pair in libEGL.so.1:libegl1 libGL.so.1:libgl1 libX11.so.6:libx11-6 libudev.so.1:libudev1 \
        libusb-1.0.so.0:libusb-1.0-0 libidn2.so.0:libidn2-0 libgomp.so.1:libgomp1; do
        /sbin/ldconfig -p | grep -qF "${pair%:*}" || missing="$missing ${pair#*:}"
    done
    ;;
tests)
    for pair in chromium:chromium ip:iproute2 strace:strace unshare:util-linux; do
        command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
    done
    ;;
esac
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalent of these Debian packages:$missing" >&2
    exit 1
fi
echo "Installing$missing"
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get update
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
