trainer_test(runs LIBS trainer::runs)
