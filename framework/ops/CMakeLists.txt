trainer_room(ops PUBLIC trainer::tensor trainer::base)
