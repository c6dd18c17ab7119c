lockstep_library(COLD USES check data)
