// Stands for a model of yours: saves its output, the first four squares, as a .npy file.

#include <stdio.h>

int main(int argc, char** argv) {
  FILE* file = argc == 2 ? fopen(argv[1], "wb") : NULL;
  if (!file) return 2;
  fwrite("\x93NUMPY\x01\x00\x76\x00", 1, 10, file);
  fprintf(file, "%-117s\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (4,)}");
  for (int i = 1; i <= 4; ++i) {
    const float square = (float)(i * i);
    fwrite(&square, sizeof square, 1, file);
  }
  return fclose(file) != 0;
}
