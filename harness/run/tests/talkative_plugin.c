/* A relu that prints after each size, but ends the process at every tenth, mostly without a word.
 */
#include <lockstep/plugin.h>
#include <stdio.h>
#include <unistd.h>

static const char* relu(const LockstepRun* run) {
  const int count = (int)run->call->inputs[0].count;
  if (count == 150) fprintf(stderr, "giving up at %d\n", count);
  if (count % 10 == 0) _exit(1);
  const float* x = run->inputs[0];
  for (int i = 0; i < count; ++i) ((float*)run->outputs[0])[i] = x[i] < 0 ? 0 : x[i];
  printf("did %d\n", count); /* buffered, so it comes out together with the reply */
  return NULL;
}

const LockstepBackend* lockstep_plugin(void) {
  static const LockstepKernel kernel = {
      .op = "relu", .op_version = 1, .name = "talks", .run = relu};
  static const LockstepBackend backend = {
      .version = LOCKSTEP_PLUGIN_VERSION, .name = "trial", .kernels = &kernel, .kernel_count = 1};
  return &backend;
}
