add_library(trainer_op_cases STATIC rig.cpp audio_cases.cpp cases.cpp fp8_cases.cpp
            kernel_cases.cpp loss_cases.cpp moe_cases.cpp packed_cases.cpp
            primitive_cases.cpp storage_cases.cpp)
target_link_libraries(trainer_op_cases PUBLIC trainer::ops)

trainer_test(ops SOURCES gradient_test.cpp loss_test.cpp moe_test.cpp packed_test.cpp
             primitives_test.cpp reference_test.cpp LIBS trainer_op_cases trainer::cpu)
