#pragma once

#include <cstdlib>
#include <stdexcept>

#include <dlfcn.h>

#include "kernels/api/backend.h"

namespace trainer::testing {

/// A backend from the module that TRAINER_CUDA_MODULE names: the emulated one, or the real one.
inline std::unique_ptr<kernels::Backend> open_cuda(int device_index) {
  const char* path = std::getenv("TRAINER_CUDA_MODULE");
  if (!path) throw std::runtime_error("set TRAINER_CUDA_MODULE to the module to test");
  void* module = dlopen(path, RTLD_NOW);
  void* open = module ? dlsym(module, "trainer_cuda_open") : nullptr;
  if (!open) throw std::runtime_error(dlerror());
  return std::unique_ptr<kernels::Backend>(
      reinterpret_cast<decltype(&kernels::trainer_cuda_open)>(open)(device_index));
}

}  // namespace trainer::testing
