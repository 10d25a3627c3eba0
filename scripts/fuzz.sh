# shellcheck shell=bash disable=SC2154 # scripts/test sources this, and sets the variables
# The part of scripts/test that fuzzes.

part_fuzz() {
    need "${tools[@]}" "${libraries[@]}" "${test_libraries[@]}" python3-numpy clang libclang-rt-dev
    local checks=fuzzer-no-link,address,undefined,float-cast-overflow
    make_in fuzz -DSCULL_TESTS=ON -DSCULL_OPENCL=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_C_COMPILER=clang \
        -DCMAKE_C_FLAGS="-O1 -g -fsanitize=$checks -fno-sanitize-recover=all" -- fuzzer
    # shellcheck disable=SC2086 # several words
    "$python" tests/fuzz/campaign.py "$build/fuzz/tests/fuzz/fuzzer" "$build/fuzzed" ${SCULL_FUZZ:-}
}
