trainer_test(data LIBS trainer::data PkgConfig::AUDIO)
