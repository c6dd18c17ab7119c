lockstep_library(COLD USES bench bisect)
