trainer_room(optim PUBLIC trainer::parallel)
