/* Sets flush-to-zero as it loads, like the start-up code that -ffast-math links in. Newer compilers
 * leave that out of libraries. */
__attribute__((constructor)) static void flush_from_now_on(void) {
#ifdef __aarch64__
  __asm__ volatile("msr fpcr, %0" : : "r"(1L << 24));
#else
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}
