trainer_test(transforms LIBS trainer::transforms trainer::parallel trainer_op_cases trainer::cpu)
