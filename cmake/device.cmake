# The PyTorch device (libsoftnpu.so, which needs no Python) and its bindings (torch_npu._C).
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# find_package(Torch) wants a CUDA toolkit when the wheel is a CUDA build, and importing torch
# would autoload an older softnpu, so only ask where it lies.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# In conda's layout the libraries are links, and most headers lie beside what they point at.
file(REAL_PATH ${torch_root}/lib/libc10.so c10_library)
cmake_path(GET c10_library PARENT_PATH library_folder)
cmake_path(GET library_folder PARENT_PATH torch_prefix)
add_library(torch INTERFACE)
target_include_directories(torch SYSTEM INTERFACE
  ${torch_prefix}/include ${torch_root}/include/kineto)
target_link_libraries(torch INTERFACE ${torch_root}/lib/libtorch_cpu.so ${torch_root}/lib/libc10.so)

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS
  csrc/backend/*.cpp csrc/ops/*.cpp csrc/distributed/*.cpp)
add_library(softnpu SHARED ${device_sources})
target_link_libraries(softnpu PUBLIC softnpu_runtime torch PRIVATE softnpu_triton)
target_compile_definitions(softnpu PRIVATE AT_PER_OPERATOR_HEADERS)
target_include_directories(softnpu PRIVATE include)
# Calls within the library skip the symbol table, which a tiny operator would feel.
target_compile_options(softnpu PRIVATE -O2 -fno-semantic-interposition -fvisibility-inlines-hidden)
# GCC takes the empty inline buffer of c10::SmallVector for an uninitialised value.
target_compile_options(softnpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_compile_options(softnpu_runtime PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(softnpu PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)

# The C API. Its runtime half needs no PyTorch.
file(GLOB ascendcl_sources CONFIGURE_DEPENDS csrc/acl/ascendcl/*.cpp)
add_library(ascendcl SHARED ${ascendcl_sources})
target_include_directories(ascendcl PUBLIC include)
target_link_libraries(ascendcl PUBLIC softnpu_runtime)

file(GLOB opapi_sources CONFIGURE_DEPENDS csrc/acl/opapi/*.cpp)
add_library(opapi SHARED ${opapi_sources})
target_link_libraries(opapi PUBLIC ascendcl softnpu)
target_compile_definitions(opapi PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_options(opapi PRIVATE -O1)

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
# Loading the C API with the module lets ctypes find it by name.
target_link_libraries(_C PRIVATE opapi ${torch_root}/lib/libtorch_python.so)
target_link_options(_C PRIVATE LINKER:--no-as-needed)
target_compile_options(_C PRIVATE -O1 -fvisibility=hidden)

# Stands in for vllm-ascend's extension, which finds it among the loaded libraries by this name.
file(GLOB vllm_sources CONFIGURE_DEPENDS csrc/vllm_ascend/*.cpp)
add_library(vllm_ascend_C MODULE ${vllm_sources})
set_target_properties(vllm_ascend_C PROPERTIES PREFIX "")
target_link_libraries(vllm_ascend_C PRIVATE ascendcl softnpu)
target_compile_definitions(vllm_ascend_C PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_options(vllm_ascend_C PRIVATE -O1)

foreach(target softnpu ascendcl opapi vllm_ascend_C _C)
  compile_folders_whole(${target})
endforeach()
precompile_torch_headers(softnpu)

# The real folder of PyTorch's libraries, as seen from torch_npu/lib. In conda it also holds a newer
# C++ library than the system's, which must be the one loaded even if softnpu loads before torch.
file(REAL_PATH ${torch_root} real_torch_root)
cmake_path(REPLACE_FILENAME real_torch_root torch_npu/lib OUTPUT_VARIABLE our_folder)
file(RELATIVE_PATH to_torch ${our_folder} ${library_folder})
set_target_properties(softnpu_runtime softnpu ascendcl opapi vllm_ascend_C PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_torch}")
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/${to_torch}")
install(TARGETS softnpu softnpu_runtime ascendcl opapi vllm_ascend_C DESTINATION torch_npu/lib)
install(DIRECTORY include DESTINATION torch_npu)
install(TARGETS _C DESTINATION torch_npu)
