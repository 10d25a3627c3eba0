# shellcheck shell=bash disable=SC2154 # scripts/test sources this, and sets the variables
# The parts of scripts/test that are about CUDA.

# simulated_jobs PYTEST ARGUMENT...: the card's own tests of whole jobs, on the simulation.
simulated_jobs() {
    LD_LIBRARY_PATH=$build/test/tests/cuda/simulated${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        SCULL_TEST_NEEDS_CARD=1 "$python" -m pytest -q tests/cli/test_card.py "$@"
}

part_cuda() {
    build_native
    local -x SCULL=$build/test/scull SCULL_CACHE=$build/cuda-cache
    "$python" -m pytest -q -rs tests/cuda/test_simulated.py &
    local simulated=$! status=0
    "$python" -m pytest -q -rs tests/cuda/test_toolkit.py || status=$?
    simulated_jobs -k "llama-lora-bf16 or blocks and Q4_K or 16_bits and BF16" || status=$?
    wait $simulated
    return $status
}

# Every kind of job on the simulation. Then NVRTC and cuDNN, for CUDA 12 and 13, take the workloads
# for each generation of cards.
part_cuda-cards() {
    need python3-venv
    build_native
    [[ -x $build/cuda-12/bin/pip ]] || "$python" -m venv "$build/cuda-12"
    "$build/cuda-12/bin/pip" install -q --disable-pip-version-check --no-deps \
        nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cudnn-cu12==9.10.2.21
    local -x SCULL=$build/test/scull SCULL_CACHE=$build/cuda-cache
    simulated_jobs -n "$jobs"
    SCULL_TEST_CUDA_12=$build/cuda-12 "$python" -m pytest -q -rs tests/cuda/test_toolkit.py -k "other_cards or block"
}

# Gathers all that --gpu runs, for a machine that cannot install or build.
part_gpu-pack() {
    need "${mpis[@]}" dataset-fashion-mnist
    build_native
    make_in test -- gpu_replicas
    local pack=$build/gpu programs=(scull tests/{gpu_replicas,hf_driver} bench/small_calls
        tests/cuda/test_cuda_device tests/cuda/test_cuda_kernels)
    local example=tests/cuda/example_kernels_cuda
    [[ ! -e $build/test/$example ]] || programs+=("$example")
    rm -rf "$pack"
    mkdir -p "$pack/lib" "$pack/scull-plugins"
    (cd "$build/test" && cp --parents "${programs[@]}" scull-plugins/*mpi* "$pack")
    (cd "$build/test" && ldd "${programs[@]}") |
        awk '$3 ~ /^\// && $1 !~ /^lib(c|cuda|m|z|crypto|zstd|lzma|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
        xargs cp -L -t "$pack/lib"
    cp -rL "$fashion_mnist" "$pack/fashion-mnist"
}

# attempt NAME COMMAND...: leaves NAME.log in $logs, and a line in $logs/outcomes.
attempt() {
    local log=$logs/${1//[^a-zA-Z0-9_.]/-}.log outcome=passed started=$SECONDS
    if ((SECONDS >= deadline)); then
        echo "UNSTARTED $1" >>"$logs/outcomes"
        return
    fi
    timeout -k 5 $((deadline - SECONDS)) "${@:2}" >"$log" 2>&1 </dev/null || outcome="FAILED($?)"
    [[ $outcome != passed ]] || ! tail -n 1 "$log" | grep -q '^[0-9]* skipped' || outcome=skipped
    echo "$outcome $1, $((SECONDS - started)) s" >>"$logs/outcomes"
    [[ $outcome != FAILED* ]] || { echo "---- $1" && tail -n 40 "$log"; } >>"$logs/failures"
}

# The same in the background, once fewer than $jobs others run.
attempt_beside() {
    while (($(jobs -pr | wc -l) >= jobs)); do wait -n; done
    attempt "$@" &
}

# attempt_tests PYTEST ARGUMENT...: each test in a process of its own.
attempt_tests() {
    local pytest=("$peers" -m pytest -q -p no:cacheprovider) tests test
    tests=$("${pytest[@]}" --collect-only "$@" | grep ::) || echo "FAILED to find $*" >>"$logs/outcomes"
    while read -r test; do
        [[ -z $test ]] || attempt_beside "${test#*::}" "${pytest[@]}" -s "$test"
    done <<<"$tests"
}

gpu_smoke() {
    attempt_tests tests/cuda/card/test_smoke.py
    attempt_tests tests/cli/test_card.py -k "llama-lora-bf16 or blocks and Q4_K"
}

gpu_kernels() { attempt_tests tests/cuda/card/test_kernels.py; }
gpu_models() { attempt_tests tests/cli/test_card.py; }
gpu_training() { attempt_tests tests/cuda/card/test_training.py; }

gpu_replicas() {
    attempt_tests tests/cuda/card/test_shared_card.py tests/cli/test_replicas.py -k "card"
}

# Timing waits until all else has ended.
gpu_speed() {
    wait
    attempt speed "$peers" bench/gpu.py "$pack"
    grep -v '^{' "$logs/speed.log" || true
}

part_gpu() {
    local parts=${SCULL_GPU:-smoke models kernels training replicas speed} part
    for part in $parts; do
        declare -F "gpu_$part" >/dev/null && continue
        say "SCULL_GPU names '$part', which is none of smoke, models, kernels, training, replicas and speed"
        exit 2
    done
    [[ -n ${SCULL_GPU_PACK:-} ]] || part_gpu-pack
    local pack logs=$build/gpu-logs archive=${SCULL_GPU_LOGS:-$build/gpu-logs.tar.gz}
    local peers=${SCULL_PEERS_PYTHON:-python3} deadline=$((SECONDS + ${SCULL_GPU_SECONDS:-1800}))
    pack=$(realpath "${SCULL_GPU_PACK:-$build/gpu}")
    rm -rf "$logs"
    mkdir "$logs"
    touch "$logs/outcomes" "$logs/failures"
    local -x SCULL=$pack/scull SCULL_PLUGIN_PATH=$pack/scull-plugins SCULL_CACHE=$build/cuda-cache \
        FASHION_MNIST=$pack/fashion-mnist SCULL_TEST_MPI='' PYTHONUNBUFFERED=1 \
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-lo} \
        LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$pack/lib
    ! command -v mpirun.openmpi >/dev/null || SCULL_TEST_MPI=openmpi
    # Both sides get the NVRTC, cuDNN, cuBLAS and NCCL that PyTorch brings.
    LD_LIBRARY_PATH=$("$peers" -c 'import glob, nvidia
print(*(f"{f}:" for p in nvidia.__path__ for f in glob.glob(p + "/*/lib")), sep="")' 2>/dev/null ||
        true)$LD_LIBRARY_PATH
    if ! "$SCULL" devices | grep '^cuda:0'; then
        "$SCULL" devices | grep '^cuda'
        say "There is no card, so nothing is tested or timed"
        "$python" -m pytest -q tests/cuda/card tests/cli/test_{card,replicas}.py -k card
        return
    fi

    [[ $parts != *smoke* ]] || gpu_smoke
    wait
    # If the smoke test fails, the rest would only fail at length.
    if ! grep -q ^FAILED "$logs/outcomes"; then
        [[ $parts != *speed* ]] ||
            attempt_beside "PyTorch's compilation" "$peers" bench/gpu.py "$pack" warm-up
        for part in ${parts/smoke/}; do "gpu_$part"; done
        wait
    fi
    tar -czf "$archive" -C "$logs" .
    cat "$logs/failures"
    cut -d ' ' -f 1 "$logs/outcomes" | sort | uniq -c
    say "The logs are in $archive"
    ! grep -E '^(FAILED|UNSTARTED)' "$logs/outcomes"
}
