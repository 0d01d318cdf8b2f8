add_library(difftree STATIC)
add_library(difftree::difftree ALIAS difftree)
target_compile_features(difftree PUBLIC cxx_std_20)
target_include_directories(difftree PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(difftree PRIVATE Threads::Threads)

# add_component(NAME RELEASE_OPTIONS PATTERN...) adds the matching sources to the library. With
# CMAKE_UNITY_BUILD they form one translation unit, so their file-local names must differ.
function(add_component name release_options)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(difftree_${name} OBJECT ${sources})
  target_link_libraries(difftree_${name} PRIVATE difftree_internal)
  target_compile_options(difftree_${name} PRIVATE "$<$<CONFIG:Release>:${release_options}>")
  if(DIFFTREE_SANITIZE AND name MATCHES "^(interchange|search|sequential_design)$")
    # Optimising these with instrumentation takes far longer than their tests do.
    target_compile_options(difftree_${name} PRIVATE -O0)
  endif()
  target_sources(difftree PRIVATE $<TARGET_OBJECTS:difftree_${name}>)
  precompile_headers(difftree_${name})
endfunction()

# Loops outside the kernels need vectorising, but gain nothing from the other passes of -O3.
set(numerical_options -O2 -ftree-vectorize $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
add_component(core "${numerical_options}" base/*.cpp kernels/dispatch.cpp linalg/*.cpp solvers/*.cpp
              models/*.cpp io/csv/*.cpp inference/*.cpp)
add_component(search "${numerical_options}" geometry/*.cpp relaxation/*.cpp optimization/*.cpp
              certification/*.cpp analysis/graph_smoothing/*.cpp analysis/seminorms/*.cpp)
add_component(tree_training "${numerical_options}" training/oblique_tree/*.cpp
              training/hardening/*.cpp training/smoother/*.cpp training/screening/*.cpp)
add_component(soft_training "${numerical_options}" training/soft_tree/*.cpp training/cart/*.cpp)
add_component(network_training "${numerical_options}" training/data/*.cpp training/network/*.cpp
              training/distillation/*.cpp training/uncertainty/*.cpp training/model_selection/*.cpp
              training/log_outputs/*.cpp training/tables/*.cpp)
add_component(sequential_design "${numerical_options}" sequential_design/*.cpp)
add_component(constrained_training "${numerical_options}" training/constrained/*.cpp)
# Code that runs once per call, not once per row or node.
file(GLOB io_sources CONFIGURE_DEPENDS io/*.cpp)
add_component(interchange -O1 ${io_sources} io/model_file/*.cpp importers/*.cpp problem/*.cpp
              simulation/*.cpp export/*.cpp analysis/diagnostics/*.cpp analysis/sobolev_study/*.cpp)
# It defines FMT_HEADER_ONLY, which must precede every include of fmt.
set_source_files_properties(base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Compiles kernels/targets/ once more, for one instruction set. They are always optimised: without
# inlining, the linker could hand this target's copy of a shared inline function to everyone.
function(add_kernel_target name)
  file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/targets/*.cpp)
  add_library(difftree_kernels_${name} OBJECT ${kernel_sources})
  target_link_libraries(difftree_kernels_${name} PRIVATE difftree_internal)
  target_compile_definitions(difftree_kernels_${name} PRIVATE DIFFTREE_TARGET=${name})
  target_compile_options(difftree_kernels_${name} PRIVATE -O2 ${ARGN})
  if(DIFFTREE_SANITIZE MATCHES "address")
    # Tracking the scope of every vector temporary triples the time to compile and to run them.
    target_compile_options(difftree_kernels_${name} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  precompile_headers(difftree_kernels_${name} <xsimd/xsimd.hpp>)
  target_sources(difftree PRIVATE $<TARGET_OBJECTS:difftree_kernels_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernel_target(sse2)
  add_kernel_target(avx2 -mavx2 -mfma)
  # g++ 12 reports the deliberately undefined vectors in its own AVX-512 header.
  add_kernel_target(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma
                    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_kernel_target(neon)
else()
  message(FATAL_ERROR "difftree supports x86-64 and 64-bit Arm, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
