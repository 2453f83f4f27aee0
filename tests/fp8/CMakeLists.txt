trainer_test(fp8 LIBS trainer::fp8 trainer::parallel trainer_op_cases trainer::cpu)
