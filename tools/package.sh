#!/usr/bin/env bash
# package.sh BUILD DIST: makes a conda channel and a relocatable archive from a build. ./x package calls it.
set -euo pipefail

build=$1 dist=$2 toolchain=$SCORIA_ENV
version=$("$build/scoria" --version | sed -n '1s/^scoria //p')
work=$(mktemp -d "$build/package.XXXXXX")
trap 'rm -rf "$work"' EXIT
tar_flags=(--sort=name --owner=0 --group=0 --numeric-owner "--mode=go+rX,go-w")

# installed NAME: the version of a package of the toolchain.
installed() {
  find "$toolchain/conda-meta" -name '*.json' -printf '%f\n' | sed -n "s/^$1-\([0-9][^-]*\)-[^-]*\.json$/\1/p"
}

# As JSON. Each is at least what the program was built with, and below the next version that may break it.
dependencies() {
  local name found
  printf '"__glibc >=2.28", "sysroot_linux-64 2.28.*"'
  printf ', "onednn %s.* threadpool*"' "$(installed onednn | cut -d. -f1,2)"
  for name in libgcc libstdcxx; do printf ', "%s >=%s"' "$name" "$(installed "$name" | cut -d. -f1)"; done
  for name in libcurl libiconv libseccomp libsqlite libzlib openmpi; do
    found=$(installed "$name")
    printf ', "%s >=%s,<%s"' "$name" "$found" "$((${found%%.*} + 1))"
  done
  for name in clangxx lld fmt libhwy libonnx libparquet libprotobuf libsentencepiece libutf8proc pcre2 xxhash yaml-cpp zstd; do
    found=$(installed "$name")
    printf ', "%s >=%s,%s.*"' "$name" "$found" "$(cut -d. -f1,2 <<<"$found")"
  done
}

sha256_of() { sha256sum <"$1" | cut -d' ' -f1; }

# A package brings its dependencies only if it comes from a channel, so it gets one of its own.
make_conda_channel() {
  local tree=$work/conda channel=$dist/channel file index comma=
  local package=$channel/linux-64/scoria-$version-0.tar.bz2
  cmake --install "$build" --prefix "$tree" --strip >/dev/null
  (cd "$tree" && find . -type f -printf '%P\n' | sort) >"$work/files"
  mkdir -p "$tree/info" "$channel/linux-64" "$channel/noarch"
  cp "$work/files" "$tree/info/files"
  {
    echo '{"paths_version": 1, "paths": ['
    while read -r file; do
      printf '%s{"_path": "%s", "path_type": "hardlink", "sha256": "%s", "size_in_bytes": %s}\n' \
        "$comma" "$file" "$(sha256_of "$tree/$file")" "$(stat -c %s "$tree/$file")"
      comma=,
    done <"$work/files"
    echo ']}'
  } >"$tree/info/paths.json"
  index=$(printf '"name": "scoria", "version": "%s", "build": "0", "build_number": 0, "subdir": "linux-64", ' "$version")
  index+="\"license\": \"MIT\", \"depends\": [$(dependencies)]"
  echo "{$index}" >"$tree/info/index.json"
  tar -C "$tree" "${tar_flags[@]}" -cjf "$package" info bin lib share
  printf '{"info": {"subdir": "linux-64"}, "packages": {"%s": {%s, "size": %s, "md5": "%s", "sha256": "%s"}}}\n' \
    "${package##*/}" "$index" "$(stat -c %s "$package")" "$(md5sum <"$package" | cut -d' ' -f1)" \
    "$(sha256_of "$package")" >"$channel/linux-64/repodata.json"
  echo '{"info": {"subdir": "noarch"}, "packages": {}}' >"$channel/noarch/repodata.json"
  report "$package" "$tree"
}

# Paths within the toolchain: what compiles a recipe or a kernel, and what Open MPI loads or reads at run time.
toolchain_files() {
  local target=x86_64-conda-linux-gnu
  cd "$toolchain"
  printf '%s\n' bin/{clang++,clang-[0-9]*,lld,ld.lld,$target-clang++.cfg} lib/clang/*/include \
    lib/gcc/$target/*/{include,crtbegin.o,crtbeginS.o,crtendS.o,libgcc.a} lib/libgcc_s.so \
    $target/sysroot/usr/{include,lib64/{crt[in].o,lib{c,m}.so,lib{c,mvec}_nonshared.a}} \
    $target/sysroot/lib64/{ld-*,lib{c,m,mvec}{.so.*,-2.*.so}} \
    bin/{prte,prterun} lib/{pmix,libibverbs} lib/ucx/libuct_{cma,ib,ib_mlx5,ib_efa,rdmacm}.so* \
    share/{openmpi,pmix,prte} etc/{{openmpi,pmix,prte}-mca-params.conf,prte.conf,prte-default-hostfile} ssl/cacert.pem
}

# needed_libraries FILE...: those of the toolchain that the loader takes for them.
needed_libraries() {
  env -u LD_LIBRARY_PATH ldd "$@" | sed -n "s|^\s*\(\S*\) => $toolchain/.*|lib/\1|p" | sort -u
}

# copy_licences TREE: of each package that has a file in it.
copy_licences() {
  local record name unpacked
  (cd "$1" && find . ! -type d -printf '"%P"\n') >"$work/taken"
  grep -lFf "$work/taken" "$toolchain"/conda-meta/*.json | while read -r record; do
    name=$1/share/licences/$(basename "$record" .json)
    unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")
    mkdir -p "$name"
    sed -n 's/^ *"license": "\(.*\)",$/\1/p' "$record" >"$name/NAME"
    if [[ -d $unpacked/info/licenses ]]; then cp -r "$unpacked/info/licenses/." "$name"; fi
  done
}

make_archive() {
  local name=scoria-$version-linux-x86_64 file
  local tree=$work/$name
  cmake --install "$build" --prefix "$tree" --strip >/dev/null
  (toolchain_files) | tar -C "$toolchain" --hard-dereference -cf - -T - | tar -C "$tree" -xf -
  for file in lib/libcurl.so.4 lib/libsqlite3.so.0 $(needed_libraries "$build/scoria" "$build"/lib/scoria/*.so \
    "$toolchain"/{bin/{clang++,lld,mpirun,prte},lib/{libcurl.so.4,libsqlite3.so.0,{pmix,libibverbs}/*.so,ucx/libuct_ib{,_mlx5,_efa}.so}}); do
    # UCX's plug-ins find each other in their own folder.
    if [[ -e $toolchain/$file ]]; then cp -L "$toolchain/$file" "$tree/$file"; fi
  done
  ln -s libstdc++.so.6 "$tree/lib/libstdc++.so"
  llvm-strip --strip-debug "$tree/lib/libstdc++.so.6"
  # Open MPI has its first prefix compiled in, and takes another from these variables.
  for file in mpirun prted; do
    mkdir -p "$tree/libexec"
    cp -L "$toolchain/bin/$file" "$tree/libexec/$file"
    cat >"$tree/bin/$file" <<SCRIPT
#!/bin/sh
prefix=\$(dirname "\$(dirname "\$(readlink -f "\$0")")")
export OPAL_PREFIX="\$prefix" PRTE_PREFIX="\$prefix" PMIX_PREFIX="\$prefix"
exec "\$prefix/libexec/$file" "\$@"
SCRIPT
    chmod +x "$tree/bin/$file"
  done
  copy_licences "$tree"
  tar -C "$work" "${tar_flags[@]}" -czf "$dist/$name.tar.gz" "$name"
  report "$dist/$name.tar.gz" "$tree"
}

# report FILE TREE
report() {
  echo "$1: $(numfmt --to=iec --suffix=B "$(stat -c %s "$1")"), and $(du -sh --apparent-size "$2" | cut -f1)B unpacked"
}

mkdir -p "$dist"
rm -rf "$dist/channel" "$dist"/scoria-*.tar.gz
make_conda_channel
make_archive
