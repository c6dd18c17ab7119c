/* patient BEHAVIOUR [LIBRARY...]: loads the libraries, prints its process id, and behaves so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static volatile long counter;
static volatile double numbers[1 << 16];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void* spin_for_ever(void* unused) {
  while (counter == 0) continue;
  return unused;
}

/* All that changes is a word or two on the stack. */
static int count(double seconds) {
  for (const double end = now() + seconds; now() < end;) continue;
  return 0;
}

static int count_between_naps(void) {
  for (; counter < 150; counter = counter + 1) usleep(10000);
  return 0;
}

static void* beat_for_ever(void* unused) {
  for (;; counter = counter + 1) usleep(100000);
  return unused;
}

static void* collect_between_naps(void* unused) {
  for (int i = 0; i < 150; ++i) numbers[i] = usleep(10000) + 1;
  return unused;
}

static int count_in_shared_memory(void) {
  volatile long* sum = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (const time_t end = time(NULL) + 2; time(NULL) < end;) *sum += 1;
  return 0;
}

static void* load(void* library) { return dlopen(library, RTLD_NOW | RTLD_LOCAL); }

static void* load_and_wait(void* library) {
  load(library);
  for (counter = 1;;) pause();
  return library;
}

/* Like a library that sets the processor its own way only while it computes. */
static void alternate_modes(void) {
  fenv_t own;
  for (fegetenv(&own);; usleep(4000)) {
    fesetenv(FE_DFL_ENV);
    usleep(4000);
    fesetenv(&own);
  }
}

static void compute(double seconds) {
  for (const double end = now() + seconds; now() < end;) {
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; ++i) numbers[i] += 1;
  }
}

static void crowd_one_core(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  pthread_t thread;
  for (int i = 0; i < 3; ++i) pthread_create(&thread, NULL, spin_for_ever, NULL);
}

/* Leaves a process in a session of its own, whose parent is gone. */
static void leave_a_daemon(int serves) {
  if (fork() != 0) return;
  setsid();
  if (fork() != 0) _exit(0);
  const int door = socket(AF_UNIX, SOCK_STREAM, 0);
  const struct sockaddr any_name = {AF_UNIX};
  if (serves && (bind(door, &any_name, sizeof(sa_family_t)) || listen(door, 1))) abort();
  printf("daemon %d\n", getpid());
  fflush(stdout);
  for (;;) pause();
}

int main(int argc, char** argv) {
  const char* behaviour = argv[1];
  void* library = NULL;
  pthread_t thread;
  if (strcmp(behaviour, "beat") == 0) pthread_create(&thread, NULL, beat_for_ever, NULL);
  if (strcmp(behaviour, "aside") == 0) {
    pthread_create(&thread, NULL, load_and_wait, argv[--argc]);
    spin_for_ever(NULL);
  }
  for (int i = 2; i < argc; ++i) {
    library = load(argv[i]);
    if (!library) return fprintf(stderr, "%s\n", dlerror());
  }
  if (strcmp(behaviour, "crowd") == 0) crowd_one_core();
  if (strcmp(behaviour, "traced") == 0) ptrace(PTRACE_TRACEME, 0, NULL, NULL);
  printf("patient %d\n", getpid());
  fflush(stdout);

  if (strcmp(behaviour, "spin") == 0) spin_for_ever(NULL);
  if (strcmp(behaviour, "count") == 0) return count(1.5);
  if (strcmp(behaviour, "doze") == 0) return count_between_naps();
  if (strcmp(behaviour, "share") == 0) return count_in_shared_memory();
  if (strcmp(behaviour, "collect") == 0) {
    return pthread_create(&thread, NULL, collect_between_naps, NULL) || pthread_join(thread, NULL);
  }
  if (strcmp(behaviour, "alternate") == 0) alternate_modes();
  if (strcmp(behaviour, "churn") == 0) compute(1e9);
  if (strcmp(behaviour, "daemon") == 0) leave_a_daemon(0);
  if (strcmp(behaviour, "server") == 0) {
    leave_a_daemon(1);
    return 0;
  }
  if (strcmp(behaviour, "compute") == 0) {
    compute(1.5);
    return 0;
  }
  if (strcmp(behaviour, "nap") == 0) return usleep(400000);
  if (strcmp(behaviour, "gemm") == 0) {
    ((void (*)(void))dlsym(library, "cblas_sgemm"))();
    return 0;
  }
  for (;;) pause();
}
