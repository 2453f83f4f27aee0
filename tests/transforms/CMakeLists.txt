trainer_test(transforms LIBS trainer::transforms trainer::optim trainer::parallel trainer_op_cases trainer::cpu)
