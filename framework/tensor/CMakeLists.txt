trainer_room(tensor PUBLIC trainer::api fmt::fmt)
