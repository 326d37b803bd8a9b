#include "kernels/isa.h"

#include <array>
#include <atomic>

#include "kernels/kernel_table.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace softnpu::kernels {

extern const KernelTable portable_kernels;
extern const KernelTable avx2_kernels;
extern const KernelTable avx512_kernels;
extern const KernelTable neon_kernels;

namespace {

struct Isa {
  std::string_view name;
  const KernelTable* kernels;
  bool multiplies_bfloat16 = false;
  bool multiplies_int8 = false;
};

#if defined(__x86_64__)
bool has_avx_vnni() {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
  return SOFTNPU_COMPILER_HAS_AVX_VNNI != 0 && (words[0] >> 4 & 1) != 0;
}
#endif

std::vector<Isa> detect_isas() {
  std::vector<Isa> isas = {{"portable", &portable_kernels}};
#if defined(__x86_64__)
  // Every CPU with AVX2 and FMA has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    isas.push_back({"avx2", &avx2_kernels, false, has_avx_vnni()});
  }
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    isas.push_back({"avx512", &avx512_kernels, __builtin_cpu_supports("avx512bf16") != 0,
                    __builtin_cpu_supports("avx512vnni") != 0});
  }
#elif defined(__aarch64__)
  isas.push_back({"neon", &neon_kernels, (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0,
                  (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0});
#endif
  return isas;
}

const std::vector<Isa>& isas() {
  static const auto* detected = new std::vector<Isa>(detect_isas());  // Outlives every thread.
  return *detected;
}

std::atomic<const Isa*> selected = nullptr;

const Isa& active() {
  const Isa* isa = selected;
  return isa != nullptr ? *isa : isas().back();
}

}  // namespace

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const Isa& isa : isas()) names.push_back(isa.name);
  return names;
}

std::string_view active_isa() {
  return active().name;
}

bool select_isa(std::string_view name) {
  for (const Isa& isa : isas()) {
    if (isa.name != name) continue;
    selected = &isa;
    return true;
  }
  return false;
}

bool has_bfloat16_instructions() {
  return active().multiplies_bfloat16;
}

bool has_int8_instructions() {
  return active().multiplies_int8;
}

void matmul(const Matmul& product) {
  active().kernels->matmul(product);
}

void quant_matmul(const QuantMatmul& product) {
  active().kernels->quant_matmul(product);
}

void attend(const Attention& attention) {
  active().kernels->attend(attention);
}

void attend_backward(const Attention& attention, const AttentionGradients& gradients) {
  active().kernels->attend_backward(attention, gradients);
}

void write_dropout_bits(const Dropout& dropout, Index count, std::uint8_t* bits) {
  active().kernels->write_dropout_bits(dropout, count, bits);
}

void add(const Add& run) {
  active().kernels->add(run);
}

void combine_elements(const Elementwise& call) {
  active().kernels->combine_elements(call);
}

void rms_norm(const RmsNorm& norm) {
  active().kernels->rms_norm(norm);
}

void swiglu(const Swiglu& activation) {
  active().kernels->swiglu(activation);
}

void gelu(const Gelu& activation) {
  active().kernels->gelu(activation);
}

void rotate(const Rotary& rotary) {
  active().kernels->rotate(rotary);
}

void quantize_rows(const QuantizeRows& quantize) {
  active().kernels->quantize_rows(quantize);
}

void widen_lanes(Element element, const void* source, float* target, Index count) {
  active().kernels->widen_lanes(element, source, target, count);
}

void narrow_lanes(Element element, const float* source, void* target, Index count) {
  active().kernels->narrow_lanes(element, source, target, count);
}

void round_lanes(Element element, const float* source, float* target, Index count) {
  active().kernels->round_lanes(element, source, target, count);
}

void combine_lanes(Arithmetic operation, LaneOperand left, LaneOperand right, float* out,
                   Index count) {
  active().kernels->combine_lanes(operation, left, right, out, count);
}

void exponentiate(Base base, const float* source, float* target, Index count) {
  active().kernels->exponentiate(base, source, target, count);
}

void multiply_tiles(const TileProduct& product) {
  active().kernels->multiply_tiles(product);
}

void bucketize(const Bucketize& search) {
  active().kernels->bucketize(search);
}

}  // namespace softnpu::kernels
