lockstep_library(COLD USES gate)
