trainer_test(tokenizer LIBS trainer::data)
