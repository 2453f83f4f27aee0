trainer_test(hub LIBS trainer::hub)
