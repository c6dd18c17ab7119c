lockstep_library(TEPID USES run HOT network_golden.cpp generator.cpp)
