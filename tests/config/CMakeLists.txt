find_package(rapidcheck REQUIRED)
trainer_test(config LIBS trainer::config rapidcheck)
set_source_files_properties(properties_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
