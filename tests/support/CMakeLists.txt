trainer_room(test_support PUBLIC doctest::doctest fmt::fmt)
target_compile_definitions(trainer_test_support PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS TRAINER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(trainer_test_support PRIVATE -O0)
