lockstep_library(TEPID USES check)
