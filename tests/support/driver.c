/* The part of a stand-in for NVIDIA's driver that must be in C. Python supplies the rest. */
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

void *(*find)(const char *name, int version);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
  /* Older bindings look up this function too, and go on with whatever they get. */
  *function = strcmp(name, "cuGetProcAddress") ? find(name, version) : (void *)cuGetProcAddress_v2;
  return 0;
}

typedef void (*Kernel)(int thread, int block, void (*barrier)(int), void *shared, void **parameters);
enum { STACK = 1 << 18, ENDED = -1 };
static ucontext_t scheduler, threads[1024];
static int current, block, reached[1024];
static Kernel kernel;
static void *shared, **parameters;

static void barrier(int site) {
  reached[current] = site;
  swapcontext(&threads[current], &scheduler);
}

static void thread(void) {
  kernel(current, block, barrier, shared, parameters);
  reached[current] = ENDED;
}

/* One thread at a time, each as far as its next barrier. Gives 1 if a block's threads stop at different barriers. */
int emulate(Kernel code, int blocks, int count, int backwards, void *memory, int bytes, void **given) {
  char *stacks = malloc((size_t)count * STACK);
  int parted = 0;
  kernel = code, shared = memory, parameters = given;
  for (block = 0; block < blocks && !parted; block++) {
    memset(shared, 0xFF, bytes);
    for (int i = 0; i < count; i++) {
      getcontext(&threads[i]);
      threads[i].uc_stack = (stack_t){.ss_sp = stacks + (size_t)i * STACK, .ss_size = STACK};
      threads[i].uc_link = &scheduler;
      makecontext(&threads[i], thread, 0);
    }
    do {
      for (int i = 0; i < count; i++) swapcontext(&scheduler, &threads[current = backwards ? count - 1 - i : i]);
      for (int i = 0; i < count; i++) parted |= reached[i] != reached[0];
    } while (reached[0] != ENDED && !parted);
  }
  free(stacks);
  return parted;
}
