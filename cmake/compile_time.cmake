# Keeps the build short, since it is the first thing that every user waits for.

# Compiles each folder of a target as one translation unit. Most of the time for a small file goes
# to the headers of PyTorch and the standard library, and this pays that once a folder. The price is
# that a name in an unnamed namespace must be unique within its folder.
function(compile_folders_whole target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SOFTNPU_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# The dispatcher's headers take a third of each folder's time, so a target with many parses them once.
function(precompile_torch_headers target)
  if(SOFTNPU_UNITY)
    target_precompile_headers(${target} PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>)
  endif()
endfunction()

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # pip builds in a new folder each time, so paths within it must not be part of the cache's key.
  # Without the sloppiness, ccache stores nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_BINARY_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
