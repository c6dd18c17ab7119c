lockstep_library(TEPID USES doctor results)
