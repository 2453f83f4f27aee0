trainer_test(audio LIBS trainer::data PkgConfig::AUDIO)
