# The kernels. Those under simd/ are compiled once for each instruction set.
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/kernels/simd/*.cpp)
add_library(softnpu_kernels STATIC ${kernel_sources})
target_link_libraries(softnpu_kernels PUBLIC OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})

function(add_instruction_set isa)
  add_library(kernels_${isa} OBJECT ${simd_sources})
  target_compile_definitions(kernels_${isa} PRIVATE
    SOFTNPU_ISA=${isa} SOFTNPU_ISA_${isa} SOFTNPU_KERNEL_TABLE=${isa}_kernels)
  # GCC's own AVX-512 headers trip its uninitialised-value warnings.
  target_compile_options(kernels_${isa} PRIVATE -O3 -ffp-contract=fast ${ARGN}
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  compile_folders_whole(kernels_${isa})
  target_sources(softnpu_kernels PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  add_instruction_set(neon)
endif()
