# The readers that need Apache Arrow: a module that is loaded when a job first reads a table.

if(NOT TRAINER_ARROW)
  message(STATUS "TRAINER_ARROW is off: this build reads no Parquet, Arrow or CSV")
  return()
endif()

find_package(Parquet CONFIG QUIET)
set(wheel ${PROJECT_SOURCE_DIR}/.cache/arrow/pyarrow)  # as tools/build unpacks it
file(GLOB wheel_libraries ${wheel}/libarrow.so.* ${wheel}/libparquet.so.*)
if(TARGET Parquet::parquet_shared AND Parquet_VERSION VERSION_GREATER_EQUAL 21)
  set(libraries Parquet::parquet_shared Arrow::arrow_shared)
elseif(wheel_libraries)
  set(libraries ${wheel_libraries})
  set(headers ${wheel}/include)
  file(GLOB notices ${wheel}-*.dist-info/licenses/*)
  install(FILES ${wheel_libraries} DESTINATION lib/trainer)
  install(FILES ${notices} DESTINATION share/doc/trainer/arrow)
else()
  message(STATUS "Apache Arrow 21 or later was not found (see docs/installing.md): this build "
                 "reads no Parquet, Arrow or CSV")
  return()
endif()

add_library(trainer_arrow MODULE columnar.cpp csv.cpp json_text.cpp module.cpp)
target_include_directories(trainer_arrow SYSTEM PRIVATE ${headers})
target_include_directories(trainer_arrow PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(trainer_arrow PRIVATE fmt::fmt ${libraries})
target_link_options(trainer_arrow PRIVATE LINKER:--no-undefined)
set_target_properties(trainer_arrow PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
install(TARGETS trainer_arrow DESTINATION lib/trainer)
