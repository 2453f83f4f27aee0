#include "framework/data/formats/arrow_module.h"

#include <memory>

#include <dlfcn.h>

#include "framework/base/error.h"
#include "framework/base/installed_files.h"

namespace trainer::data {

ReadMore open_table(const TableRequest& request) {
  // The module stays loaded, as the reader that it returns is its code.
  const std::unique_ptr<void, int (*)(void*)> module(
      dlopen(shipped_module("libtrainer_arrow.so").c_str(), RTLD_NOW | RTLD_NODELETE), dlclose);
  void* const entry = module ? dlsym(module.get(), "trainer_open_table") : nullptr;
  if (entry == nullptr) {
    reject(
        "{}: Parquet, Arrow and CSV are read by Apache Arrow, which this build lacks ({}). Build "
        "with it, as docs/installing.md describes, or save the data as JSON Lines.",
        request.file.string(), dlerror());
  }
  ReadMore rows;
  reinterpret_cast<decltype(&trainer_open_table)>(entry)(request, rows);
  return rows;
}

}  // namespace trainer::data
