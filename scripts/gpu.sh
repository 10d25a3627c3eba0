# shellcheck shell=bash disable=SC2154 # scripts/test sources this, and sets the variables
# The parts of scripts/test that are about CUDA.

part_cuda() {
    build_native
    local -x SCULL=$build/test/scull SCULL_CACHE=$build/cuda-cache
    "$python" -m pytest -q -rs tests/cuda/test_simulated.py &
    local simulated=$! status=0
    "$python" -m pytest -q -rs tests/cuda/test_toolkit.py || status=$?
    wait $simulated
    return $status
}

# Gathers all that --gpu runs, for a machine that cannot install or build.
part_gpu-pack() {
    need "${mpis[@]}" dataset-fashion-mnist
    build_native
    make_in test -- gpu_replicas
    local pack=$build/gpu programs=(scull tests/gpu_replicas bench/small_calls
        tests/cuda/test_cuda_device tests/cuda/test_cuda_kernels)
    local example=tests/cuda/example_kernels_cuda
    [[ ! -e $build/test/$example ]] || programs+=("$example")
    rm -rf "$pack"
    mkdir -p "$pack/lib" "$pack/scull-plugins"
    (cd "$build/test" && cp --parents "${programs[@]}" scull-plugins/*mpi* "$pack")
    (cd "$build/test" && ldd "${programs[@]}") |
        awk '$3 ~ /^\// && $1 !~ /^lib(c|cuda|m|z|crypto|zstd|lzma)\.so/ { print $3 }' | sort -u |
        xargs cp -L -t "$pack/lib"
    cp -rL "$fashion_mnist" "$pack/fashion-mnist"
}

# attempt NAME SECONDS COMMAND...: leaves NAME.log in $logs, and a line in $logs/outcomes.
attempt() {
    local log=$logs/${1//[^a-zA-Z0-9_.]/-}.log outcome=passed started=$SECONDS
    timeout -k 5 "${@:2}" >"$log" 2>&1 </dev/null || outcome="FAILED($?)"
    [[ $outcome != passed ]] || ! tail -n 1 "$log" | grep -q '^[0-9]* skipped' || outcome=skipped
    echo "$outcome $1, $((SECONDS - started)) s" >>"$logs/outcomes"
    [[ $outcome != FAILED* ]] || { echo "---- $1" && tail -n 40 "$log"; } >>"$logs/failures"
}

part_gpu() {
    [[ -n ${SCULL_GPU_PACK:-} ]] || part_gpu-pack
    local pack logs=${SCULL_GPU_LOGS:-$build/gpu-logs} peers=${SCULL_PEERS_PYTHON:-python3} test
    pack=$(realpath "${SCULL_GPU_PACK:-$build/gpu}")
    mkdir -p "$logs"
    truncate -s 0 "$logs/outcomes" "$logs/failures"
    local -x SCULL=$pack/scull SCULL_PLUGIN_PATH=$pack/scull-plugins SCULL_CACHE=$build/cuda-cache \
        FASHION_MNIST=$pack/fashion-mnist SCULL_TEST_MPI='' PYTHONUNBUFFERED=1 \
        NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-lo} \
        LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$pack/lib
    ! command -v mpirun.openmpi >/dev/null || SCULL_TEST_MPI=openmpi
    # Both sides get the NVRTC, cuDNN, cuBLAS and NCCL that PyTorch brings.
    LD_LIBRARY_PATH=$("$peers" -c 'import glob, nvidia
print(*(f"{f}:" for p in nvidia.__path__ for f in glob.glob(p + "/*/lib")), sep="")' 2>/dev/null ||
        true)$LD_LIBRARY_PATH
    local ranks=(tests/cli/test_replicas.py -k cards)
    if ! "$SCULL" devices | grep '^cuda:0'; then
        "$SCULL" devices | grep '^cuda'
        say "There is no card, so nothing is tested or timed"
        "$python" -m pytest -q tests/cuda/test_card.py
        "$python" -m pytest -q "${ranks[@]}"
        return
    fi

    say "Testing, for 4 minutes at most; the logs are in $logs"
    local pytest=("$peers" -m pytest -q -s -p no:cacheprovider)
    attempt "PyTorch's compilation" 240 "$peers" bench/gpu.py "$pack" warm-up &
    attempt "ranks on cards" 240 "${pytest[@]}" "${ranks[@]}" &
    while read -r test; do
        attempt "${test#*::}" 240 "${pytest[@]}" "$test" &
    done < <("$peers" -m pytest -q --collect-only tests/cuda/test_card.py | grep ::)
    wait
    cat "$logs/failures"
    sort "$logs/outcomes"
    grep -q test_case_table "$logs/outcomes" || echo "FAILED to find the tests" >>"$logs/outcomes"

    say "Timing, for 3.5 minutes at most"
    attempt benchmark 210 "$peers" bench/gpu.py "$pack"
    grep -v '^{' "$logs/benchmark.log" || true
    cut -d ' ' -f 1 "$logs/outcomes" | sort | uniq -c
    ! grep ^FAILED "$logs/outcomes"
}
