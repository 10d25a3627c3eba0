# shellcheck shell=bash disable=SC2154 # scripts/test sources this, and sets the variables
# The long parts of scripts/test that docs/testing/campaigns.md describes.

# at_length BUILD PYTEST ARGUMENT...: with every fault in turn, and each test's figures.
at_length() {
    SCULL=$build/$1/scull SCULL_TEST_LONG=1 nice "$python" -m pytest -q -rP "${@:2}"
}

part_faults() {
    build_native
    at_length test -n "$jobs" tests/cli/test_{faults,as_a_guest,run_folder,changing_files,hub}.py
}

part_races() {
    build_native
    make_in races -DSCULL_TESTS=ON -DSCULL_OPENCL=OFF -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_C_FLAGS="-O1 -g -fsanitize=thread" -- scull_cli host test_sharing test_replicas
    export TSAN_OPTIONS=halt_on_error=1
    "$build/races/tests/test_sharing"
    "$build/races/tests/test_replicas"
    at_length races -n "$jobs" tests/cli/test_{as_a_guest,tables}.py -k "several_threads or second_thread"
}

part_growth() {
    build_native
    SCULL_TEST_HUGE=1 at_length test tests/cli/test_growth.py
}

part_campaigns() {
    part_faults
    part_races
    part_growth
    part_fuzz
}
