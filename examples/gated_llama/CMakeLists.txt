cmake_minimum_required(VERSION 3.22)
project(gated_llama LANGUAGES CXX)

find_package(trainer 0.1 REQUIRED)

add_executable(gated_llama gated_llama.cpp)
target_link_libraries(gated_llama PRIVATE trainer::trainer)
