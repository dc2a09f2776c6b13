#!/usr/bin/env bash
# Checks pointflow on a GPU host that has torch, torchvision, timm, Pillow, Triton, Numba, pyarrow
# and pytest, but may have no network, Ray, MLflow or DVC. See docs/operators.md.
#
#   check-gpu.sh wheels [PYTHON_VERSION]   elsewhere: downloads what the host lacks into .wheels/
#   check-gpu.sh                           tests, trainings and benchmarks, within 10 minutes
#   check-gpu.sh sanitize                  every kernel under compute-sanitizer
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if [ "${1:-}" = wheels ]; then
    exec "$python" -m pip download --quiet --dest .wheels --constraint constraints.txt \
        --only-binary :all: --python-version "${2:-3.12}" \
        --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 \
        --no-deps pydantic pydantic-core annotated-types typing-inspection typing-extensions \
        ruamel.yaml laspy lazrs faster-coco-eval shapely
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if [ -d .wheels ]; then
    "$python" -m pip install --quiet --no-index --no-deps --target "$scratch/site" .wheels/*.whl || exit
fi
export PYTHONPATH=$PWD:$scratch/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU.")' || exit

# step NAME SECONDS COMMAND...: prints the output whole, since some steps run side by side.
step() {
    local name=$1 seconds=$2
    shift 2
    timeout --kill-after 5 "$seconds" "$@" >"$scratch/$name.log" 2>&1
    local status=$?
    [ $status = 0 ] || echo "$name (status $status)" >>"$scratch/failed"
    printf '\n==== %s, at %s s\n%s\n' "$name" $SECONDS "$(cat "$scratch/$name.log")"
}

pytest=("$python" -m pytest -q --tb=short -rfE -p no:cacheprovider)
if [ "${1:-}" = sanitize ]; then
    # Torch's allocator would hide an access that strays into a neighbouring tensor.
    export PYTORCH_NO_CUDA_MEMORY_CACHING=1
    for tool in memcheck racecheck; do
        step $tool 450 compute-sanitizer --tool $tool --error-exitcode 1 "$python" -m pointflow doctor &
    done
    wait
else
    OMP_NUM_THREADS=1 step tests 230 "${pytest[@]}" -n 9 -k gpu tests/ops tests/models &
    OMP_NUM_THREADS=1 step trainings 230 "${pytest[@]}" -n 6 tests/training/test_devices.py &
    OMP_NUM_THREADS=1 step doctor 230 "$python" -m pointflow doctor &
    wait
    step operator-speed 200 "$python" -m benchmarks gpu
    step training-speed 110 "$python" -m benchmarks training --without compiled
fi

if [ -f "$scratch/failed" ]; then
    printf '\nFailed, where status 124 means out of time:\n%s\n' "$(cat "$scratch/failed")"
    exit 1
fi
