lockstep_sources(sources .)
target_sources(lockstep_harness PRIVATE ${sources})
