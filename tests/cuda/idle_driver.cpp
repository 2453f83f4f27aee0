// A CUDA driver that accepts any kernel and runs none.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

[[gnu::visibility("default")]] int succeed() { return 0; }

[[gnu::visibility("default")]] int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

[[gnu::visibility("default")]] int cuLibraryLoadData(void** library) {
  *library = static_cast<void*>(library);  // any handle but null
  return 0;
}

[[gnu::visibility("default")]] int cuLibraryGetKernel(void** kernel) {
  return cuLibraryLoadData(kernel);
}
}
// NOLINTEND(readability-identifier-naming)
