# shellcheck shell=bash disable=SC2154 # scripts/test sources this after common.sh
# The minimal build on other systems.

part_windows() {
    need gcc-mingw-w64-x86-64-posix wine wine64
    build_native
    local folder=$build/windows name
    make_in windows -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 \
        -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix -DCMAKE_C_FLAGS=-static-libgcc \
        -DSCULL_MINIMAL=ON -DSCULL_MPI=OFF -DSCULL_TESTS=ON -DSCULL_WERROR=ON
    same_digests under_wine "$folder/tests/print_digests.exe"
    same_digests under_wine "$folder/tests/print_digests.exe" scalar
    for name in unet lstm gan; do under_wine "$folder/tests/example_$name.exe"; done
}

under_wine() {
    WINEPREFIX=$build/wine WINEPATH=$build/windows WINEDEBUG=-all wine "$@" | tr -d '\r'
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
