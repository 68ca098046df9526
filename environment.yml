channels: [conda-forge, nodefaults]
dependencies:
  # Toolchain: one LLVM major. The old sysroot lets the program run on glibc 2.28 and newer.
  - clangxx=22.1
  - lld=22.1
  - clang-tools=22.1
  - llvm-tools=22.1
  - compiler-rt=22.1
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache
  - pkg-config
  # CPU maths
  - onednn=3.13.*=threadpool*
  - libhwy=1.4
  # Data
  - libparquet=25
  - pcre2=10.47
  - libutf8proc
  - libiconv
  - libsentencepiece
  - zstd=1.5
  - zlib
  - libcurl
  - xxhash
  # Exported models
  - libonnx=1.22
  # Flags and text
  - cli11=2.7
  - nlohmann_json=3.12
  - tomlplusplus=3
  - yaml-cpp=0.8
  - fmt
  # Confining recipes
  - libseccomp
  # Ranks
  - openmpi=5
  # History of jobs
  - libsqlite
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - onnxruntime-cpp=1.24.*=*cpu
  - libboost-devel
  - ruff
  - mypy
  - shellcheck
