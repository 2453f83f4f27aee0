cmake_minimum_required(VERSION 3.22)
project(sandwich LANGUAGES CXX)

find_package(trainer 0.1 REQUIRED)

add_executable(sandwich sandwich.cpp)
target_link_libraries(sandwich PRIVATE trainer::trainer)

# The program looks for its configs beside itself.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/conf ${PROJECT_BINARY_DIR}/configs SYMBOLIC)
