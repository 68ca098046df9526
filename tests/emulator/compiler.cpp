// Stands in for clang++ as SCORIA_CXX. It builds GPU kernels for the host instead, and passes every other call on.
// EMULATED_GPU_HEADERS names other kernel headers, for planting faults. With EMULATED_COMPILER_IS_GONE, it fails.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

// Empty if the call is not for a GPU.
std::string target_of(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    if (argument.starts_with("--offload-arch=") || argument.starts_with("--cuda-gpu-arch="))
      return argument.substr(argument.find('=') + 1);
  }
  return "";
}

std::vector<std::string> for_host(const std::vector<std::string>& arguments, const std::string& target) {
  std::vector<std::string> result{"-std=c++20",        "-O1",
                                  "-fno-unroll-loops", "-w",
                                  "-fwrapv",           "-fno-strict-aliasing",
                                  "-fno-exceptions",   "-fvisibility=hidden",
                                  "-shared",           "-fPIC",
                                  "-fuse-ld=lld",      "-include",
                                  EMULATED_BUILTINS,   "-DEMULATED_TARGET=\"" + target + "\""};
  if (__builtin_cpu_supports("avx2")) result.emplace_back("-march=x86-64-v3");
  if (target.starts_with("gfx")) {
    result.insert(result.end(),
                  {"-DEMULATED_AMD", "-D__" + target + "__", "-D__GFX" + target.substr(3, target.size() - 5) + "__"});
  } else {
    result.push_back("-D__CUDA_ARCH__=" + std::to_string(10 * std::stoi(target.substr(3))));
    // NVIDIA's GPUs fault on an access that is not aligned to its width.
    result.insert(result.end(), {"-fsanitize=alignment", "-fsanitize-trap=alignment"});
  }
  if (const char* headers = std::getenv("EMULATED_GPU_HEADERS")) result.insert(result.end(), {"-iquote", headers});
  // The headers' folder, the result and the source come last.
  result.insert(result.end(), arguments.end() - 5, arguments.end());
  return result;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception here should end the compiler.
int main(int argc, char** argv) {
  if (std::getenv("EMULATED_COMPILER_IS_GONE") != nullptr) return 127;
  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (const std::string target = target_of(arguments); !target.empty()) arguments = for_host(arguments, target);
  arguments.insert(arguments.begin(), REAL_COMPILER);
  std::vector<char*> pointers(arguments.size() + 1, nullptr);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  ::execv(pointers[0], pointers.data());
  std::perror(pointers[0]);
  return 127;
}
