# <trainer.h>, as outside programs find it.
add_library(trainer_public_header INTERFACE)
target_include_directories(trainer_public_header INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
