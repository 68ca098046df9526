pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
scoria_library(fleet scoria_base PkgConfig::seccomp)

# It is loaded into mpirun, which has no sanitizer's runtime.
scoria_module(loopback loopback/loopback.cpp)
target_compile_options(scoria_loopback PRIVATE -fno-sanitize=all)
target_link_options(scoria_loopback PRIVATE -fno-sanitize=all)
