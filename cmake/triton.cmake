# The engine that runs Triton kernels.
file(GLOB triton_sources CONFIGURE_DEPENDS csrc/triton/*.cpp)
add_library(softnpu_triton STATIC ${triton_sources})
target_link_libraries(softnpu_triton PUBLIC softnpu_kernels)
# The first two let loops over lanes vectorise. A product must round before it is added, as it does
# between two instructions.
target_compile_options(softnpu_triton PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off
  -O3 -fno-semantic-interposition)
compile_folders_whole(softnpu_triton)
