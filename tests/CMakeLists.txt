find_package(doctest REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_subdirectory(support)

# trainer_test(NAME [RANKS n...] [SOURCES file...] LIBS lib...): a doctest program, by default from
# all of this folder's sources. With RANKS it runs under mpirun, once for each count.
function(trainer_test name)
  cmake_parse_arguments(ARG "" "" "RANKS;SOURCES;LIBS" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(test_${name} ${ARG_SOURCES})
  target_link_libraries(test_${name} PRIVATE trainer::test_support ${ARG_LIBS})
  # At -O1, g++ 12 sees overruns in std::string's operator+.
  target_compile_options(test_${name} PRIVATE ${TRAINER_TEST_FLAGS} -Wno-array-bounds)
  if(NOT ARG_RANKS)
    add_test(NAME ${name} COMMAND test_${name})
    set(runs ${name})
  endif()
  foreach(ranks IN LISTS ARG_RANKS)
    add_test(NAME ${name}.${ranks} COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} --oversubscribe
                                           --bind-to none $<TARGET_FILE:test_${name}>)
    list(APPEND runs ${name}.${ranks})
  endforeach()
  set_tests_properties(${runs} PROPERTIES ENVIRONMENT
    "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_pml=ob1;OMPI_MCA_btl=self,vader;OMPI_MCA_mpi_yield_when_idle=1;OMP_WAIT_POLICY=passive")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/CMakeLists.txt" "")
list(REMOVE_ITEM suites support)
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
