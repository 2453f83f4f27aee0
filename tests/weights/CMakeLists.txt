add_library(weights_fixtures STATIC fixtures.cpp)
target_link_libraries(weights_fixtures PUBLIC trainer::weights trainer::test_support)
target_compile_options(weights_fixtures PRIVATE ${TRAINER_TEST_FLAGS})

trainer_test(weight_sources
             SOURCES embeddings_test.cpp initializer_test.cpp nf4_test.cpp safetensors_test.cpp
                     writer_test.cpp
             LIBS weights_fixtures trainer::config trainer::cpu)
trainer_test(weight_loader RANKS 1 3 SOURCES loader_test.cpp LIBS weights_fixtures trainer::meta)
