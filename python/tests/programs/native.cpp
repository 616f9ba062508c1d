// Defines native::turn as the ATen operator named by -DTARGET. It declares the few functions of
// PyTorch's C interface that it needs, since PyTorch's headers take many seconds to compile.
#include <cstdint>

using Kernel = void (*)(uint64_t *stack, uint64_t inputs, uint64_t outputs);

extern "C" {
int32_t aoti_torch_library_init_def(const char *, const char *, uint32_t, void **);
int32_t aoti_torch_library_init_impl(const char *, const char *, const char *, uint32_t, void **);
int32_t aoti_torch_library_def(void *, const char *);
int32_t aoti_torch_library_impl(void *, const char *, Kernel);
int32_t aoti_torch_call_dispatcher(const char *, const char *, uint64_t *);
}

static void turn(uint64_t *stack, uint64_t, uint64_t) {
  aoti_torch_call_dispatcher(TARGET, "", stack);
}

__attribute__((constructor)) static void define() {
  void *schemas, *kernels;
  aoti_torch_library_init_def("native", __FILE__, __LINE__, &schemas);
  aoti_torch_library_def(schemas, "turn(Tensor x) -> Tensor");
  aoti_torch_library_init_impl("native", "CompositeImplicitAutograd", __FILE__, __LINE__, &kernels);
  aoti_torch_library_impl(kernels, "turn", turn);
}
