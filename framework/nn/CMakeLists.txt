trainer_room(nn PUBLIC trainer::ops)
