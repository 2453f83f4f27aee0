trainer_test(cpu LIBS trainer::cpu trainer::base)
