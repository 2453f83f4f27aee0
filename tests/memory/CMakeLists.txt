trainer_test(memory LIBS trainer::tensor trainer::cpu)
