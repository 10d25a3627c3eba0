# shellcheck shell=bash
# What scripts/demo and scripts/test share. They source it, from the repository's root.

build=$(mkdir -p "${SCULL_BUILD:-build}" && cd "${SCULL_BUILD:-build}" && pwd)
jobs=${SCULL_JOBS:-$(getconf _NPROCESSORS_ONLN)}

say() { printf '== %s\n' "$*" >&2; }

# need PACKAGE...: installs those that are missing on Debian or Ubuntu, and names them elsewhere.
need() {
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
    say "Installing ${missing[*]}"
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            say "There is no sudo here. As root, run: apt-get install ${missing[*]}"
            exit 1
        fi
        as_root=(sudo)
    fi
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    # A source that cannot be reached matters only if a package comes from it.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# shellcheck disable=SC2034 # the scripts that source this file use them
{
    tools=(gcc libc6-dev cmake ninja-build pkg-config protobuf-c-compiler)
    libraries=(libjansson-dev zlib1g-dev libzip-dev libxxhash-dev libcsv-dev libutf8proc-dev
        libprotobuf-c-dev libpcre2-dev libjpeg-dev libspng-dev libexif-dev libwebp-dev
        libtiff-dev libcurl4-openssl-dev)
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
