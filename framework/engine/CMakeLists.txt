trainer_room(engine
  PUBLIC trainer::optim trainer::parallel trainer::pretrained trainer::telemetry
         trainer::transforms
  PRIVATE trainer::cpu trainer::meta ${CMAKE_DL_LIBS})
