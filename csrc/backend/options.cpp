#include "backend/options.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "backend/warnings.h"
#include "chips/facts.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

constexpr const char* kInternalFormat = "ALLOW_INTERNAL_FORMAT";
constexpr const char* kCompile = "jitCompile";

// Source: Ascend/pytorch, torch_npu/csrc/framework/interface/EnvVariables.cpp.
constexpr std::array kNames{kInternalFormat,
                            kCompile,
                            "ACL_AICORE_NUM",
                            "ACL_DEBUG_DIR",
                            "ACL_OPTYPELIST_FOR_IMPLMODE",
                            "ACL_OP_COMPILER_CACHE_DIR",
                            "ACL_OP_COMPILER_CACHE_MODE",
                            "ACL_OP_DEBUG_LEVEL",
                            "ACL_OP_DEBUG_OPTION",
                            "ACL_OP_SELECT_IMPL_MODE",
                            "ACL_PRECISION_MODE",
                            "ALLOW_CONV_HF32",
                            "ALLOW_MATMUL_HF32",
                            "CUBE_MATH_TYPE",
                            "FORCE_ACLNN_OP_LIST",
                            "MM_BMM_ND_ENABLE",
                            "NPU_FUZZY_COMPILE_BLACKLIST",
                            "STRONG_CONSISTENCY",
                            "bmmv2_enable"};

std::mutex mutex;

std::string& slot(const std::string& name) {
  static std::map<std::string, std::string> values;
  if (std::find(kNames.begin(), kNames.end(), name) == kNames.end()) {
    throw Error(ErrorCode::kBadParameter, "invalid npu option name: ", name);
  }
  return values[name];
}

bool is_enabled(const char* name, bool by_default) {
  const std::string value = option(name);
  return value.empty() ? by_default : value == "enable";
}

}  // namespace

void set_option(const std::string& name, const std::string& value) {
  const bool needs_aclop = (name == kInternalFormat || name == kCompile) && value == "enable";
  if (needs_aclop && !current_chip().has(chips::kAclop)) {
    warn_once(concat(current_chip().name, " has no aclop operators, so ", name, " stays off."));
    return;
  }
  const std::lock_guard lock(mutex);
  slot(name) = value;
}

std::string option(const std::string& name) {
  const std::lock_guard lock(mutex);
  return slot(name);
}

bool allows_internal_format() {
  return is_enabled(kInternalFormat, current_chip().has(chips::kInternalFormatByDefault));
}

bool compiles_on_demand() {
  return is_enabled(kCompile, current_chip().has(chips::kJitCompileByDefault));
}

}  // namespace softnpu
