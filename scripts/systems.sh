# shellcheck shell=bash disable=SC2154 # scripts/test sources this after common.sh
# Scull on other systems.

# build_for_windows NAME [CMAKE OPTION...] [-- TARGET...]
build_for_windows() {
    need "${mingw[@]}" "${wine[@]}"
    build_native
    windows=$build/$1
    local prefix=$build/windows-libraries
    if ! cmp -s scripts/windows_libraries.sh "$prefix/made_by"; then
        CFLAGS=-O0 scripts/windows_libraries.sh "$prefix"
        cp scripts/windows_libraries.sh "$prefix/made_by"
    fi
    PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig make_in "$1" -DCMAKE_TOOLCHAIN_FILE="$PWD/cmake/mingw-w64.cmake" \
        -DCMAKE_FIND_ROOT_PATH="$prefix" -DCMAKE_CROSSCOMPILING_EMULATOR=wine \
        -DSCULL_MPI=OFF -DSCULL_TESTS=ON -DSCULL_WERROR=ON "${@:2}"
}

# with_wine COMMAND...: one server lasts through it, so that none holds on to a test's pipes.
with_wine() {
    local -x WINEPREFIX=$build/wine WINEPATH=$windows WINEDEBUG=-all LC_ALL=C.UTF-8 DISPLAY=''
    local -x WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
    mkdir -p "$WINEPREFIX"
    wineserver -k 2>/dev/null || true
    wineserver -w
    wineserver -p </dev/null &>/dev/null
    wineboot </dev/null &>"$build/wine.log"
    # Not `|| status=$?`, under which a failure within the command would not stop it.
    "$@" &
    local status=0
    wait $! || status=$?
    wineserver -k
    return $status
}

without_returns() { "$@" | tr -d '\r'; }

# windows_tests PATTERN: the C tests that match it, and those of the command.
windows_tests() {
    ctest --test-dir "$windows" -j "$jobs" --output-on-failure --no-tests=error -R "$1"
    SCULL=$build/test/scull SCULL_WINDOWS=$windows/scull.exe PYTHONPATH=tests/cli \
        "$python" -m pytest -q -n "$jobs" tests/windows
}

all_windows_tests() {
    same_digests without_returns wine "$windows/tests/print_digests.exe"
    same_digests without_returns wine "$windows/tests/print_digests.exe" scalar
    SCULL_TEST_LONG=1 windows_tests .
}

part_windows() {
    build_for_windows windows
    with_wine all_windows_tests
}

# Without optimization, since compiling takes most of the time.
part_windows-slice() {
    build_for_windows windows-slice -DCMAKE_BUILD_TYPE=None -- scull_cli test_{base,files,jobs}
    with_wine windows_tests '^test_(base|files|jobs)$'
}

part_macos() {
    need cmake ninja-build python3-venv
    local zig=$build/zig tool
    [[ -x $zig/bin/pip ]] || "$python" -m venv "$zig"
    "$zig/bin/pip" install -q --disable-pip-version-check ziglang==0.14.1
    for tool in "cc -target aarch64-macos" ar ranlib; do
        printf '#!/bin/sh\nexec "%s" -m ziglang %s "$@"\n' "$zig/bin/python" "$tool" >"$zig/${tool%% *}"
        chmod +x "$zig/${tool%% *}"
    done
    make_in macos -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_C_COMPILER="$zig/cc" \
        -DCMAKE_AR="$zig/ar" -DCMAKE_RANLIB="$zig/ranlib" -DCMAKE_INSTALL_NAME_TOOL=true \
        -DSCULL_MINIMAL=ON -DSCULL_MPI=OFF -DSCULL_TESTS=ON -DSCULL_INSTALL=OFF
}
