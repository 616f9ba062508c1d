// Reads a digit with libartifactd. After `pip install ./python/runtime`, from the root of a clone:
//
//   cc examples/c-api/digits.c $(python -m artifactd_runtime) -o digits
//   ./digits examples/digits/digits.onnx
#include <artifactd.h>
#include <stdio.h>
#include <stdlib.h>

static const char picture[8][9] = {
    "  ##### ",
    "  ##### ",
    "     ## ",
    "    ##  ",
    "  ##### ",
    "   ##   ",
    "   ##   ",
    "  ##    ",
};

static void check(artifactd_error *error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", error->message);
  artifactd_free(error);
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s CODE\n", argv[0]);
    return 2;
  }
  artifactd_session *session;
  check(artifactd_open(argv[1], (const char *[]){"threads", "1", NULL}, NULL, &session));

  float pixels[64];
  for (int i = 0; i < 64; i++) pixels[i] = picture[i / 8][i % 8] == '#';
  artifactd_tensor image = {"image", ARTIFACTD_FLOAT32, 4, (int64_t[]){1, 1, 8, 8}, pixels};
  artifactd_result *result;
  check(artifactd_run(session, &image, 1, NULL, &result));

  const float *probabilities = result->outputs[0].data;
  int best = 0;
  for (int digit = 1; digit < 10; digit++)
    if (probabilities[digit] > probabilities[best]) best = digit;
  printf("a %d, with probability %.2f (%s)\n", best, probabilities[best], result->source);

  artifactd_free_result(result);
  artifactd_close(session);
  return 0;
}
