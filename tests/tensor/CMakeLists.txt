trainer_test(tensor LIBS trainer::tensor trainer::cpu)
