find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
add_library(utf8proc UNKNOWN IMPORTED GLOBAL)
set_target_properties(utf8proc PROPERTIES IMPORTED_LOCATION ${UTF8PROC_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${UTF8PROC_INCLUDE_DIR})
find_package(BZip2 REQUIRED)
find_package(LibLZMA REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

trainer_room(io PUBLIC trainer::tensor
                PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX HDF5::HDF5 utf8proc
                        BZip2::BZip2 LibLZMA::LibLZMA ZLIB::ZLIB ${ZSTD_LIBRARY})
target_include_directories(trainer_io SYSTEM PRIVATE ${ZSTD_INCLUDE_DIR})
