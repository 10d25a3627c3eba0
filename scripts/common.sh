# shellcheck shell=bash
# What .ci/run, scripts/demo and scripts/test share. They source it, from the repository's root.

build=$(mkdir -p "${SCULL_BUILD:-build}" && cd "${SCULL_BUILD:-build}" && pwd)
jobs=${SCULL_JOBS:-$(getconf _NPROCESSORS_ONLN)}

say() { printf '== %s\n' "$*" >&2; }

installs=0 # how often need has installed something

# need [--download-only] PACKAGE...
# Installs those that are missing on Debian or Ubuntu, and names them elsewhere.
need() {
    local options=() verb=Installing
    [[ $1 != --download-only ]] || { options=("$1") verb=Downloading && shift; }
    if ! command -v apt-get >/dev/null; then
        say "This needs your system's counterparts of these Debian packages: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "$verb ${missing[*]}"
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            say "There is no sudo here. As root, run: apt-get install ${missing[*]}"
            exit 1
        fi
        as_root=(sudo)
    fi
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    # A source that cannot be reached matters only if a package comes from it.
    ((installs++)) || "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${options[@]}" "${missing[@]}" >&2
}

# shellcheck disable=SC2034 # the scripts that source this file use them
{
    tools=(gcc libc6-dev cmake ninja-build pkg-config protobuf-c-compiler)
    libraries=(libjansson-dev zlib1g-dev libzip-dev libxxhash-dev libcsv-dev libutf8proc-dev
        libprotobuf-c-dev libpcre2-dev libjpeg-dev libspng-dev libexif-dev libwebp-dev
        libtiff-dev libexpat1-dev libcurl4-openssl-dev)
    test_libraries=(libcmocka-dev librandom123-dev libdlpack-dev)
    # Some tests build as the docs say, with CMake's default, which is make.
    for_tests=("${tools[@]}" "${libraries[@]}" "${test_libraries[@]}" make locales openssl
        python3-{pytest,pytest-xdist,numpy,pil})
    linters=(clang-tidy shellcheck python3-venv)
    for_users=(g++ python3-pycparser dataset-fashion-mnist)
    for_python=(python3-dev python3-cffi)
    opencl=(ocl-icd-opencl-dev libclblast-dev pocl-opencl-icd)
    mpis=(libopenmpi-dev openmpi-bin libmpich-dev mpich)
    cross_tools=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
    wine=(wine wine64)
    mingw=(gcc-mingw-w64-x86-64-posix libz-mingw-w64-dev dpkg-dev)
    fashion_mnist=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
    # Debian's packages are for Debian's Python, which need not be the first on the path.
    python=python3
    [[ ! -e /etc/debian_version ]] || python=/usr/bin/python3
}

# make_in NAME [CMAKE OPTION...] [-- TARGET...]: configures and builds $build/NAME.
make_in() {
    local folder=$build/$1 options=()
    shift
    while (($#)) && [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    (($# == 0)) || shift
    say "Building in $folder"
    cmake -S . -B "$folder" -G Ninja --log-level=WARNING "${options[@]}" >&2
    ninja -C "$folder" -j "$jobs" "$@" >&2
}
