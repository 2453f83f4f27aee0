trainer_test(optim LIBS trainer::optim trainer::cpu)
