lockstep_library(WARM HOT envelope.cpp)
