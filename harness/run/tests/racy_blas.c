/* A BLAS whose first GEMM starts a thread that takes two locks in the other order. Whether that
 * deadlocks depends on which thread is first. */
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

static pthread_mutex_t buffers = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;

static void take_both(pthread_mutex_t* first, pthread_mutex_t* second) {
  pthread_mutex_lock(first);
  usleep(20000);
  pthread_mutex_lock(second);
  pthread_mutex_unlock(second);
  pthread_mutex_unlock(first);
}

static void* blas_server(void* unused) {
  unsigned char luck = 0;
  if (getrandom(&luck, 1, 0) == 1 && luck % 2 == 0) usleep(100000);
  take_both(&queue, &buffers);
  return unused;
}

void cblas_sgemm(void) {
  pthread_t server;
  pthread_create(&server, NULL, blas_server, NULL);
  take_both(&buffers, &queue);
  pthread_join(server, NULL);
}
