#!/usr/bin/env bash
# Builds static Windows versions of the libraries that Scull's formats and tests need, from
# Debian's source packages. Debian itself has only zlib for Windows. They are the versions of the
# last point release, without later security updates, so do not ship them as they are.
#
# Usage: scripts/windows_libraries.sh PREFIX    (CFLAGS is -O2 unless it is set)
set -euo pipefail
mkdir -p "${1:?usage: $0 PREFIX}"
prefix=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
source scripts/common.sh
need "${mingw[@]}" cmake ninja-build pkg-config libcurl4-openssl-dev librandom123-dev libdlpack-dev

toolchain=$PWD/cmake/mingw-w64.cmake
cc=x86_64-w64-mingw32-gcc-posix
zlib=/usr/x86_64-w64-mingw32
# MinGW's printf follows C99. All of windows.h would take most of the time.
export CFLAGS="${CFLAGS:--O2} -w -D__USE_MINGW_ANSI_STDIO=1 -DWIN32_LEAN_AND_MEAN"
work=$prefix/sources
rm -rf "$work"
mkdir -p "$work"/apt/{lists/partial,sources} "$prefix"/{include,lib/pkgconfig}

# The system's own archives, as sources. Its lists and its state are left alone.
fetch() {
    local list parts=$work/apt/sources release
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ ! -f $list ]] || sed -E 's/^(Types: *)?deb( |$)/\1deb-src\2/' "$list" >"$parts/${list##*/}"
    done
    local apt=(apt-get -qq -o Dir::State="$work/apt" -o Dir::Cache="$work/apt" -o Acquire::Retries=3
        -o Dir::Etc::SourceList=- -o Dir::Etc::SourceParts="$parts" -o APT::Sandbox::User=root)
    "${apt[@]}" update 2>"$work/update.log" || true # not every archive has sources
    (cd "$work" && "${apt[@]}" source --download-only -t "$release" "$@" >/dev/null)
}

# describe MODULE VERSION LIBS [CFLAGS]: for pkg-config, with what a static link needs.
describe() {
    printf 'Name: %s\nDescription: %s\nVersion: %s\nLibs: -L%s %s\nCflags: -I%s %s\n' "$1" "$1" "$2" \
        "$prefix/lib" "$3" "$prefix/include" "${4:-}" >"$prefix/lib/pkgconfig/$1.pc"
}

with_cmake() {
    cmake -B cross -G Ninja --toolchain "$toolchain" -DCMAKE_INSTALL_PREFIX="$prefix" \
        -DCMAKE_FIND_ROOT_PATH="$prefix" -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF "$@"
    ninja -C cross -j 1 install
}

# compile NAME HEADER ARGUMENT...: for a library that is a few files.
compile() {
    cp "$2" "$prefix/include"
    # shellcheck disable=SC2086 # several words
    $cc $CFLAGS -I. -c "${@:3}"
    x86_64-w64-mingw32-ar rcs "$prefix/lib/lib$1.a" ./*.o
}

# make_one PACKAGE, in its folder
make_one() {
    local version
    version=$(sed -En '1s/.*\(([0-9]+:)?([0-9.]+).*/\2/p' debian/changelog)
    case $1 in
    jansson) # which would otherwise print with Microsoft's old functions, and round ties up
        sed -i -E '/^#define v?snprintf +_v?snprintf/d' src/jansson_private.h
        with_cmake -DJANSSON_{BUILD_DOCS,EXAMPLES}=OFF -DJANSSON_WITHOUT_TESTS=ON
        ;;
    libzip)
        with_cmake -DENABLE_{COMMONCRYPTO,GNUTLS,MBEDTLS,OPENSSL,WINDOWS_CRYPTO,BZIP2,LZMA,ZSTD}=OFF \
            -DBUILD_{TOOLS,REGRESS,EXAMPLES,DOC}=OFF
        describe libzip "$version" "-lzip -lz" -DZIP_STATIC
        ;;
    pcre2)
        with_cmake -DPCRE2_BUILD_{PCRE2GREP,TESTS}=OFF
        describe libpcre2-8 "$version" -lpcre2-8 -DPCRE2_STATIC
        ;;
    expat)
        with_cmake -S expat -DEXPAT_BUILD_{TOOLS,EXAMPLES,TESTS,DOCS}=OFF -DEXPAT_{SHARED_LIBS,DTD}=OFF
        describe expat "$version" -lexpat -DXML_STATIC
        ;;
    libjpeg-turbo) with_cmake -DENABLE_SHARED=OFF -DWITH_{SIMD,TURBOJPEG}=OFF ;;
    libwebp)
        with_cmake -DWEBP_{ENABLE_SIMD,USE_THREAD}=OFF \
            -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,GIF2WEBP,IMG2WEBP,VWEBP,WEBPINFO,LIBWEBPMUX,WEBPMUX,EXTRAS}=OFF
        ;;
    tiff) # its project asks for a C++ compiler, which only an unused part needs
        with_cmake -D{cxx,tiff-{tools,tests,contrib,docs}}=OFF -DCMAKE_CXX_COMPILER=$cc -DCMAKE_CXX_COMPILER_FORCED=ON
        describe libtiff-4 "$version" "-ltiff -lwebp -ljpeg -lz"
        ;;
    cmocka)
        compile cmocka include/cmocka.h -Iinclude -DHAVE_{SIGNAL_H,INTTYPES_H,STRINGS_H} src/cmocka.c
        describe cmocka "$version" -lcmocka
        ;;
    libcsv) compile csv csv.h libcsv.c ;;
    libexif)
        touch config.h
        echo '#include <stdint.h>' >libexif/_stdint.h
        mkdir -p "$prefix/include/libexif"
        cp libexif/*.h "$prefix/include/libexif"
        compile exif libexif/exif-data.h -DGETTEXT_PACKAGE='""' libexif/*.c libexif/*/*.c
        describe libexif "$version" -lexif
        ;;
    libspng)
        compile spng spng/spng.h -DSPNG_STATIC spng/spng.c
        describe spng "$version" "-lspng -lz" -DSPNG_STATIC
        ;;
    protobuf-c)
        mkdir -p "$prefix/include/protobuf-c"
        compile protobuf-c protobuf-c/protobuf-c.h protobuf-c/protobuf-c.c
        mv "$prefix/include/protobuf-c.h" "$prefix/include/protobuf-c"
        describe libprotobuf-c "$version" -lprotobuf-c
        ;;
    utf8proc)
        compile utf8proc utf8proc.h -DUTF8PROC_STATIC utf8proc.c
        describe libutf8proc "$version" -lutf8proc -DUTF8PROC_STATIC
        ;;
    xxhash)
        compile xxhash xxhash.h xxhash.c
        describe libxxhash "$version" -lxxhash
        ;;
    esac
}

# make_all PACKAGE...: in order.
make_all() {
    local package
    for package; do
        (
            dpkg-source --no-check -x "$work/$package"_*.dsc "$work/$package"
            cd "$work/$package"
            make_one "$package"
        ) &>"$work/$package.log" &
        wait $! || { tail -n 30 "$work/$package.log" >&2 && exit 1; }
    done
}

images=(libjpeg-turbo libwebp tiff libexif libspng)
others=(libzip pcre2 expat jansson libcsv protobuf-c utf8proc xxhash cmocka)
say "Building the libraries for Windows in $prefix"
fetch "${images[@]}" "${others[@]}"
cp $zlib/lib/libz.a "$prefix/lib"
describe zlib "$(PKG_CONFIG_LIBDIR=$zlib/lib/pkgconfig pkg-config --modversion zlib)" -lz
# libcurl is loaded when a download begins. Its headers are the same for every system.
cp -r "$(pkg-config --variable=includedir libcurl)/curl" "$prefix/include"
cp -r /usr/include/{Random123,dlpack} "$prefix/include" # for the tests, and only headers
describe libcurl "$(pkg-config --modversion libcurl)" ""
make_all "${images[@]}" &
first=$!
make_all "${others[@]}" &
wait $!
wait $first
rm -r "$work"
