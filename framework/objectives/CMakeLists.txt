trainer_room(objectives PUBLIC trainer::config trainer::nn)
